"""Precision, recall and F1 of the words that masking uses, against gold words.

Usage: python benchmarks/score_segmenter.py GOLD.jsonl ...     (each line: {"tokens": [word, ...]})
"""

import argparse
import json
from itertools import accumulate, pairwise
from pathlib import Path

from pretrain.boundaries.segmentation import Segmenter
from pretrain.masking.documents import JOINED
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.tokenization.encoded import Encoded
from pretrain.tokenization.saved import load_tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", nargs="+", type=Path)
    parser.add_argument("--tokenizer", default="google-bert/bert-base-chinese")
    arguments = parser.parse_args()
    token_decoder = TokenDecoder(load_tokenizer(arguments.tokenizer))
    segmenter = Segmenter(token_decoder)
    right = found = gold = 0
    for path in arguments.gold:
        for line in path.read_text(encoding="utf-8-sig").splitlines():
            words = json.loads(line)["tokens"]
            text = "".join(words)
            encoded = Encoded.from_texts([text], token_decoder.backend_tokenizer)
            starts = encoded.starts[segmenter(encoded) & JOINED == 0].tolist()
            ours = set(pairwise([*starts, len(text)]))
            right += len(ours & set(pairwise(accumulate(map(len, words), initial=0))))
            found += len(ours)
            gold += len(words)
    print(
        f"{gold:,} gold words: precision {right / found:.1%}, recall {right / gold:.1%}, "
        f"F1 {2 * right / (found + gold):.1%}"
    )


if __name__ == "__main__":
    main()
