"""How well models' sentence embeddings follow STS-B: Spearman's correlation of their cosines.

An embedding is the mean of the final states, as in most sentence-transformers models.
"""

import argparse

import torch
from scipy.stats import spearmanr
from transformers import AutoModel

from pretrain.config.data import TaskSettings
from pretrain.model.hf_io import load_as
from pretrain.tasks.reading import read_task
from pretrain.tokenization.saved import load_tokenizer


@torch.inference_mode()
def embeddings(name: str, texts: list[str]) -> torch.Tensor:
    model, tokenizer, found = load_as(AutoModel, "a model", name).model, load_tokenizer(name), []
    for first in range(0, len(texts), 32):
        batch = tokenizer(
            texts[first : first + 32], padding=True, truncation=True, return_tensors="pt"
        )
        found.append(
            (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(dim=1)
        )
    return torch.cat(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", help="a CSV file of two texts and a score, without a header")
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()
    columns = ["text", "text_pair", "label"]
    pairs = read_task(TaskSettings(train=options.pairs, kind="regression", columns=columns))
    examples = pairs.train + pairs.validation
    for name in options.models:
        sides = (embeddings(name, [example.texts[side] for example in examples]) for side in (0, 1))
        cosines, scores = (
            torch.cosine_similarity(next(sides), next(sides)),
            [float(e.labels[0]) for e in examples],
        )
        print(f"{name}: {100 * spearmanr(cosines, scores).statistic:.1f}")


if __name__ == "__main__":
    main()
