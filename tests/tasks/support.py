import json
import random

from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.entities import Entities
from pretrain.tasks.kinds.sentences import Sentences
from pretrain.tasks.kinds.tokens import Tagging
from pretrain.tokenization.atoms import Division
from tests.support import PAIRS, PLACES


def write_jsonl(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def records_in(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def examples(kind, count, seed=0):
    """Sentences of the story, labelled by their place, with a tag for each word."""
    rng = random.Random(seed)
    for _ in range(count):
        (worker, work), place = rng.choice(list(PAIRS.items())), rng.choice(PLACES)
        label = "near" if place in PLACES[:3] else "far"
        yield {
            "sentences": {"text": f"The {worker} {work} near the {place}", "label": label},
            "pairs": {"text": f"The {worker} {work}", "text_pair": f"the {place}", "label": label},
            "words": {"tokens": [f"The {worker}", work], "tags": ["WHO", "WHAT"]},
            "entities": {
                "tokens": ["The", worker, *work.split(), "near", "the", place],
                "tags": ["O", "O", "B-WORK", "I-WORK", "O", "O", "B-PLACE"],
            },
        }[kind]


def task_folder(folder, kind="sentences"):
    write_jsonl(folder / "train.jsonl", examples(kind, 120))
    write_jsonl(folder / "dev.jsonl", examples(kind, 30, seed=1))
    return folder


def task_of(name, labels=(), validation_labels=()):
    scored = [Example(["w"] * len(each), each, "") for each in validation_labels]
    if name in ("words", "entities"):
        kind, division = (
            Tagging if name == "words" else Entities,
            Division("words", name != "words"),
        )
        return kind(name, [], scored, labels, [], {}, division=division)
    return Sentences(name, [], scored, labels, [], {})
