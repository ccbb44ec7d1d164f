"""Run the same short jobs with a git revision and with the working tree, and compare exactly:
weights, optimiser states, logged values and folder names. Timings are left out.

The working tree also resumes runs that the revision has stopped, under the same command. A revision
from before there were recipes is compared with recipe=classic. Any difference gives status 1.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ranks import Job

ROOT = Path(__file__).resolve().parent.parent
EXPERIMENTS = "albert bert ernie macbert mass modernbert ngram pmi roberta spanbert unilm wwm xlnet"
_SMALL = (
    "data.train=../text.txt tokenizer.vocab_size=300 data.max_length=32 model.width=32 "
    "model.dropout=0.1 train.steps=6 train.batch_size=5 train.micro_batch_size=2 "
    "train.log_every=2 train.eval_rows=12"
)
_TRAIN, _START = f"train {_SMALL}", "model.from_pretrained=start"
_EVALUATE = f"evaluate {_START} write_masks=true pseudo_perplexity=true pseudo_rows=2"
_FINETUNE = f"finetune {_START} train.epochs=2 train.batch_size=7 train.micro_batch_size=3"
# By name: the number of ranks, and the command. Most leave it to `pretrain` to name their folder.
JOBS = {
    "start": (1, f"{_TRAIN} +experiment=bert seed=1 run.dir=start"),
    **{name: (1, f"{_TRAIN} +experiment={name}") for name in EXPERIMENTS.split()},
    "two-ranks": (2, f"{_TRAIN} +experiment=spanbert run.dir=two-ranks"),
    "idle-rank": (2, f"{_TRAIN} +experiment=unilm train.batch_size=1"),
    "architecture": (1, f"{_TRAIN} model.architecture=modernbert tokenizer.kind=bpe"),
    "continued": (1, f"{_TRAIN} {_START} +experiment=albert"),
    "evaluate": (1, _EVALUATE),
    "evaluate-two-ranks": (2, f"{_EVALUATE} seed=1"),
    **{
        task: (1, f"{_FINETUNE} task.train=../{task}.jsonl")
        for task in ("sentences", "pairs", "words", "entities")
    },
    "finetune-two-ranks": (2, f"{_FINETUNE} task.train=../sentences.jsonl seed=1"),
    "compare": (
        1,
        f"compare {_SMALL} experiments=[ngram,bert] seeds=[0] task.train=../sentences.jsonl "
        "finetune.steps=2 jobs=1",
    ),
}
_ONE_FINE_TUNE = ["finetune.repeats=1", "finetune.probe=false"]  # as the first release had
RESUMED = ("start", "ngram", "two-ranks")
_STOP, _AS_RUNNER = "train.stop_after=3", "--as-runner"
# Timings, W&B's random id, a checksum over timings, and what the first release did not store.
_VARYING = re.compile(
    r"(training_)?seconds|(train/)?(tokens_per_second|utilisation)|id|digest|recipe"
    r"|the starting model.*|per_class|finetuned_on"
    r"|jackknife|train_loss|baselines|Task mean|(tf_idf|no_pretraining)_.*"
)


def write_inputs(folder: Path) -> None:
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=chance.randint(2, 7))) for _ in range(150)]
    phrases = [*words, *(f"{a} {b}".title() for a, b in zip(words[:8], words[8:], strict=False))]

    def sentence() -> str:
        return " ".join(chance.choices(phrases, k=chance.randint(3, 9))) + "."

    documents = ("\n".join(sentence() for _ in range(chance.randint(2, 6))) for _ in range(300))
    (folder / "text.txt").write_text("\n\n".join(documents))
    # 48 leave 43 to train on, so an epoch ends with one example: on two ranks, one has none.
    texts = [sentence().split() for _ in range(48)]
    tasks: dict[str, list[dict[str, Any]]] = {
        "sentences": [{"text": " ".join(t), "label": len(t) % 3} for t in texts],
        "pairs": [{"text": t[0], "text_pair": t[1], "label": t[0] < t[1]} for t in texts],
        "words": [{"tokens": t, "tags": [f"of {len(w) % 3}" for w in t]} for t in texts],
        "entities": [{"tokens": t, "tags": ["I-X" if w < "b" else "O" for w in t]} for t in texts],
    }
    for name, records in tasks.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))


def run_jobs(tree: Path, folder: Path, names: list[str], more: list[str]) -> None:
    """In a process whose `pretrain` is the tree's."""
    import pretrain

    assert Path(pretrain.__file__).is_relative_to(tree), f"{pretrain.__file__} is not in {tree}"
    folder.mkdir(exist_ok=True)
    for name in names:
        ranks, command = JOBS[name]
        own = [each for each in more if command.startswith(("train", "compare"))]
        own += _ONE_FINE_TUNE * (command.startswith("compare") and "recipe=classic" in more)
        cache = {"PRETRAIN_CACHE": f"{folder}.cache"}
        with Job([*command.split(), *own], folder, ranks, cache) as job:
            if job.wait() != [0] * ranks:
                sys.exit(f"{name} failed in {tree}:\n{job.output}")
        if name in RESUMED and folder.name == "resumed" and "Resuming" not in job.output:
            sys.exit(f"{name} did not resume:\n{job.output}")


class Runner:
    """One process for all of a tree's jobs, so that its libraries are imported once."""

    def __init__(self, tree: Path, work: Path) -> None:
        own = {"PYTHONPATH": str(tree), "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, __file__, _AS_RUNNER, str(tree)]
        self._process = subprocess.Popen(
            command, cwd=work, env=os.environ | own, stdin=subprocess.PIPE, text=True
        )

    def start(self, folder: Path, names: list[str], *more: str) -> None:
        print(json.dumps([str(folder), names, more]), file=self._process.stdin, flush=True)

    def succeeded(self) -> bool:
        self._process.communicate()
        return self._process.returncode == 0


def values(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if not _VARYING.fullmatch(str(name)):
                yield from values(inner, f"{place} {name}")
    else:
        yield place, value


def contents(folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.suffix == ".safetensors":
            found[name] = path.read_bytes()
        elif path.suffix in (".json", ".jsonl") and "wandb" not in path.parts:
            text = path.read_text(encoding="utf-8")
            parts = text.splitlines() if path.suffix == ".jsonl" else [text]
            found |= values(list(map(json.loads, parts)), name)
    return found


def differences(theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    for name in theirs | ours:
        old, new = theirs.get(name, "missing"), ours.get(name, "missing")
        if old != new:
            yield f"{name}: {'other tensors' if isinstance(old, bytes) else f'{old} -> {new}'}"


def compare(revision: str, tree: Path, work: Path, names: list[str]) -> bool:
    checkout, resumed = work / "checkout", [name for name in RESUMED if name in names]
    checkout.mkdir()
    archive = subprocess.run(["git", "archive", revision], cwd=tree, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(1)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=checkout, check=True)
    write_inputs(work)
    alike = [] if (checkout / "conf/recipe").exists() else ["recipe=classic"]
    old, new = Runner(checkout, work), Runner(tree, work)
    old.start(work / "theirs", names)
    old.start(work / "stopped", resumed, _STOP)
    new.start(work / "ours", names, *alike)
    if stopped := old.succeeded():
        shutil.copytree(work / "stopped", work / "resumed")
        with suppress(BrokenPipeError):  # it has failed, and said why
            new.start(work / "resumed", resumed)
    if not (new.succeeded() and stopped):
        sys.exit(1)

    theirs, ours, after = (contents(work / name) for name in ("theirs", "ours", "resumed"))
    after = {name: value for name, value in after.items() if "step-3" not in name}
    whole = {name: theirs.get(name, "missing") for name in after}
    found = [*differences(theirs, ours), *(f"resumed: {d}" for d in differences(whole, after))]
    print(*(line[:200] for line in found[:40]), sep="\n", end="\n" * bool(found))
    print(
        f"{len(found):,} differences from {revision}: {len(names)} jobs and {len(resumed)} resumed "
        f"runs, {len(theirs) + len(after):,} values and weight files"
    )
    return not found


def main() -> None:
    if sys.argv[1:2] == [_AS_RUNNER]:
        for folder, names, more in map(json.loads, sys.stdin):
            run_jobs(Path(sys.argv[2]), Path(folder), names, more)
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--only", nargs="+", choices=JOBS, help="these jobs, after `start`")
    parser.add_argument("--tree", type=Path, default=ROOT, help="default: this checkout")
    options = parser.parse_args()
    names = list(dict.fromkeys(["start", *(options.only or JOBS)]))
    with TemporaryDirectory() as work:
        sys.exit(not compare(options.revision, options.tree.resolve(), Path(work).resolve(), names))


if __name__ == "__main__":
    main()
