"""A trained head keeps its meaning."""

import pytest
import torch
from check_families import TOKENIZER, small_model
from transformers import AutoModelForSequenceClassification as Sequences
from transformers import AutoModelForTokenClassification as Tokens

from tests.tasks.support import write_jsonl

pytestmark = pytest.mark.slow
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
IO, BIOES = ["I-PER", "O", "I-LOC"], ["S-X", "O", "B-X", "I-X", "E-X"]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    ("loader", "theirs", "kind", "given", "labels", "kept"),
    [
        (Tokens, TAGS, "tokens", ["B-LOC", "O", "B-PER"], TAGS, [0, 1, 2, 3, 4]),
        (Tokens, TAGS, "tokens", ["B-LOC", "O"], ["O", "B-LOC", "I-LOC"], [0, 3, 4]),
        (Tokens, IO, "tokens", ["I-LOC", "O", "I-PER"], IO, [0, 1, 2]),
        (Tokens, BIOES, "tokens", ["B-X", "E-X", "O", "S-X"], BIOES, [0, 1, 2, 3, 4]),
        (Tokens, TAGS[:4], "tokens", ["B-LOC", "O", "B-PER", "I-PER"], TAGS[:4], [0, 1, 2, 3]),
        (Sequences, ["POS", "NEG"], "sentences", ["neg", "pos"], ["pos", "neg"], [0, 1]),
        (Sequences, ["LABEL_0", "LABEL_1"], "sentences", [1, 0], ["0", "1"], [0, 1]),
        (Sequences, ["z", "a"], "multi_label", ["a", "z,a"], ["z", "a"], [0, 1]),
        (Sequences, ["LABEL_0"], "regression", [1, 5], ["score"], [0]),
        (Sequences, ["pos", "neg"], "sentences", ["spam", "ham"], ["ham", "spam"], None),
        (Sequences, ["pos", "neg"], "sentences", ["a", "b", "c"], ["a", "b", "c"], None),
        (Tokens, ["pos", "neg"], "sentences", ["pos", "neg"], ["neg", "pos"], None),
    ],
    ids=range(12),
)
def test_a_head_is_kept_with_its_order_only_for_its_own_labels(
    pretrain, tmp_path, family, loader, theirs, kind, given, labels, kept
):
    config = small_model(family).config
    config.update({"id2label": dict(enumerate(theirs)), "architectures": None})
    for part in (before := loader.from_config(config), TOKENIZER):
        part.save_pretrained(tmp_path / "start")
    records = [{"text": "w1 w2", "label": label} for label in given]
    if kind == "tokens":
        records = [{"tokens": ["w1"] * len(given), "tags": given}]
    write_jsonl(tmp_path / "a.jsonl", records * 10)
    asked = [
        "model.from_pretrained=start",
        "task.train=a.jsonl",
        "task.validation=a.jsonl",
        f"task.kind={kind}",
        "run.dir=out",
    ]
    told = pretrain(
        "finetune", "baselines=false", *asked, "train.steps=1", "train.learning_rate=0"
    ).err

    after = (Tokens if kind == "tokens" else Sequences).from_pretrained(tmp_path / "out/model")
    assert list(after.config.id2label.values()) == labels
    old, new = (
        [p for p in model.classifier.parameters() if p.ndim == 2][-1] for model in (before, after)
    )
    assert ("so a new head is started" in told) == (kept is None)
    assert torch.equal(new, old[kept]) if kept else not torch.isin(new, old).any()
