"""Try every family that transformers lists for masked LM, on a small random model.

Each must give the loss of plain transformers on the same documents, train, resume to the same
weights, and read a row of the longest length that we allow it. Failures are printed.
"""

import argparse
import io
import os
import random
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForMaskedLM, BertTokenizer, logging
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from pretrain.cli import main as pretrain
from pretrain.data.rows import laid_out
from pretrain.masking.documents import Documents, Vocabulary
from pretrain.masking.masker import DocumentMasker
from pretrain.masking.strategy import Strategy
from pretrain.model.architectures import longest_row
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.objectives.model import masked_lm

WORDS = [f"w{number}" for number in range(95)]
_SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
TOKENIZER = BertTokenizer(vocab={token: n for n, token in enumerate(_SPECIAL + WORDS)})
_SMALL = {
    "hidden_size d_model emb_dim dim d_latents pooler_hidden_size entity_emb_size": 32,
    "embedding_size input_embedding_size output_embedding_size": 16,
    "intermediate_size hidden_dim encoder_ffn_dim decoder_ffn_dim d_inner feed_forward_size": 48,
    "num_hidden_layers n_layers encoder_layers decoder_layers num_self_attends_per_block": 2,
    "num_attention_heads num_key_value_heads n_heads n_head": 2,
    "encoder_attention_heads decoder_attention_heads": 2,
    "num_self_attention_heads num_cross_attention_heads": 2,
    "head_dim d_head attention_head_size intra_bottleneck_size true_hidden_size": 16,
    "max_position_embeddings": 66,
    "vocab_size": len(TOKENIZER),
    "entity_vocab_size shape_vocab_size pronunciation_vocab_size num_latents": 8,
    "pad_token_id pad_index": 1,
    "bos_token_id cls_token_id": 0,
    "eos_token_id sep_token_id": 2,
    "mask_token_id": 4,
    "initializer_range": 0.2,  # large enough for a wrong position or a leak to show
}
_OWN: dict[str, dict[str, Any]] = {
    "funnel": {"block_sizes": [1, 1]},
    "longformer": {"attention_window": 8},
    "squeezebert": {"embedding_size": 32},
    "xmod": {"default_language": "en_XX"},
    "nystromformer": {"segment_means_seq_len": 64, "num_landmarks": 64},
    "reformer": {
        "attn_layers": ["local", "local"],
        "axial_pos_embds": False,
        "local_attn_chunk_length": 8,
    },
}


def _shape(usual: dict[str, Any]) -> dict[str, Any]:
    small: dict[str, Any] = {
        name: size for names, size in _SMALL.items() for name in names.split() if name in usual
    }
    parts = {name: usual[name] for name in ("text_config", "vision_config") if usual.get(name)}
    if usual.get("layer_types"):
        small["layer_types"] = [min(usual["layer_types"]), max(usual["layer_types"])]
    return small | {name: part | _shape(part) for name, part in parts.items()}


def small_model(family: str) -> Any:
    shape = _shape(AutoConfig.for_model(family).to_dict()) | _OWN.get(family, {})
    config = AutoConfig.for_model(family, **shape)
    torch.manual_seed(0)
    with torch.device("meta"):
        size = AutoModelForMaskedLM.from_config(config).num_parameters()
    if size > 5e7:
        raise ValueError("this script cannot make a small one")
    return AutoModelForMaskedLM.from_config(config).eval()


def both_losses(model: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Ours on packed rows, and plain transformers' on their documents one by one."""
    lengths, ids = np.array([46, 20, 17, 5, 9, 9, 14, 3]), Vocabulary.from_tokenizer(TOKENIZER)
    tokens = np.random.default_rng(0).integers(len(_SPECIAL), len(TOKENIZER), lengths.sum())
    documents = Documents(tokens, lengths, np.arange(len(lengths), dtype=np.uint64))
    masked = DocumentMasker(Strategy(rate=0.3), ids)(documents)
    rows = laid_out(documents, masked, np.array([1, 3, 4]), 48, ids)
    theirs = torch.zeros(())
    for row, owners in enumerate(rows["document_ids"]):
        for document in range(owners.max() + 1):
            shown, labels = (
                torch.from_numpy(rows[name][row, owners == document])
                for name in ("input_ids", "labels")
            )
            logits = model(input_ids=shown[None]).logits[0, : len(shown)]
            theirs = theirs + torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    ours = masked_lm(model).eval()(PLAIN_MLM.collate(rows))["loss"]
    targets = int((rows["labels"] != -100).sum())
    return ours / targets, theirs / targets


def train(*overrides: str) -> None:
    sys.argv = ["pretrain", "train", "model.from_pretrained=start", "data.train=text.txt"]
    sys.argv += ["data.max_length=32", "train.steps=3", "train.batch_size=3", "model.dropout=0.1"]
    sys.argv += ["train.eval_rows=2", "wandb.mode=disabled", *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "0"
    told = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with redirect_stdout(told), redirect_stderr(told), suppress(SystemExit):
        pretrain()
    told.seek(0)
    if error := told.read().partition("Error: ")[2]:
        raise ValueError(f"refused: {error}")


def check(family: str) -> None:
    model, chance = small_model(family), random.Random(0)
    for part in (model, TOKENIZER):
        part.save_pretrained("start")
    lines = (" ".join(chance.choices(WORDS, k=chance.randint(1, 40))) for _ in range(60))
    Path("text.txt").write_text("\n\n".join(lines))
    train("run.dir=whole")
    ours, theirs = both_losses(model)
    assert abs(ours - theirs) < 1e-4, f"our loss is {ours:.5f}, and its own {theirs:.5f}"
    train("run.dir=parts", "train.stop_after=1")
    train("run.dir=parts")
    whole, parts = (Path(run, "model/model.safetensors").read_bytes() for run in ("whole", "parts"))
    assert whole == parts, "a resumed run ends with other weights"
    model(input_ids=torch.full((1, min(longest_row(model.config), 66)), len(_SPECIAL)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(MODEL_FOR_MASKED_LM_MAPPING_NAMES))
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    passed = []
    for family in (families := parser.parse_args().families):
        with TemporaryDirectory() as folder, chdir(folder):
            try:
                check(family)
                passed.append(family)
            except Exception as error:  # whatever it is, it is the finding
                reason = str(error).strip().partition("\n")[0]
                print(f"{family}: {type(error).__name__}: {reason[:200]}", flush=True)
    print(f"{len(passed)} of {len(families)} pass: {', '.join(passed)}")


if __name__ == "__main__":
    main()
