"""Kill training runs with SIGKILL at random moments, and check that each still ends with the
weights of an uninterrupted run, bit for bit. Dropout is on.
"""

import argparse
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ranks import Job

from pretrain.files import file_digest
from pretrain.metrics import read_metrics

SETTINGS = [
    "masking=whole_word",
    "tokenizer.vocab_size=2000",
    "data.max_length=32",
    "model.width=64",
    "model.dropout=0.1",
    "train.steps=40",
    "train.batch_size=7",
    "train.micro_batch_size=3",
    "train.log_every=3",
    "train.save_every=8",
    "train.eval_rows=16",
    "run.dir=run",
]
# In a run's order: what is on disk during each phase, and the longest wait before the kill.
PHASES = {
    "preparing": ("cache/*/.*.partial", 1.0),
    "training": ("run/masking.html", 0.8),
    "saving": ("run/checkpoints/.step-*.partial", 0.01),
    "exporting": ("run/.model.partial", 0.005),
}


def small_parts() -> None:
    """Make the parts so small that even a small text is prepared in many."""
    from pretrain.corpus import ranges

    ranges.PART_BYTES = 50_000


def start(folder: Path, ranks: int, settings: list[str]) -> Job:
    folder.mkdir(exist_ok=True)
    cache = {"PRETRAIN_CACHE": str(folder / "cache")}
    return Job(["train", *SETTINGS, *settings], folder, ranks, cache, small_parts)


def finish(folder: Path, ranks: int, settings: list[str]) -> tuple[str, list[dict[str, float]]]:
    """The weights' hash, and the log without its timings."""
    with start(folder, ranks, settings) as job:
        if job.wait() != [0] * ranks:
            sys.exit(f"A run did not finish:\n{job.output}")
    timings = dict.fromkeys(["train/tokens_per_second", "train/utilisation"], 0.0)
    log = [row | timings for row in read_metrics(folder / "run/metrics.jsonl")]
    return file_digest(folder / "run/model/model.safetensors"), log


def has_begun(phase: str, folder: Path, since: float) -> bool:
    with suppress(FileNotFoundError):
        return any(path.stat().st_mtime > since for path in folder.glob(PHASES[phase][0]))
    return False


def kill_in(phase: str, folder: Path, ranks: int, settings: list[str], delay: float) -> str | None:
    """The phase that the kill really fell in, or None if the run ended first."""
    since = time.time()
    with start(folder, ranks, settings) as job:
        job.wait_until(lambda: has_begun(phase, folder, since))
        time.sleep(delay)
    if (folder / "run/summary.json").exists():
        return None
    return next((each for each in reversed(PHASES) if has_begun(each, folder, since)), "starting")


def survives(folder: Path, ranks: int, kills: int, seed: int, settings: list[str]) -> bool:
    expected = finish(folder / "uninterrupted", ranks, settings)
    chance, landed, runs, same = random.Random(f"{seed}/{ranks}"), Counter[str](), 0, 0
    while landed.total() < kills:
        runs += 1
        for phase, (_, longest) in PHASES.items():
            delay = chance.uniform(0, longest)
            if landed.total() < kills and (
                fell_in := kill_in(phase, folder / str(runs), ranks, settings, delay)
            ):
                landed[fell_in] += 1
        same += finish(folder / str(runs), ranks, settings) == expected
    where = ", ".join(f"{count} {phase}" for phase, count in landed.items())
    print(f"{ranks} ranks, {kills} kills ({where}): {same} of {runs} runs ended bit-identical")
    return same == runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="more of train's, such as data.train=FILE")
    parser.add_argument("--kills", type=int, default=30, help="for each number of ranks")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = []
    for ranks in options.ranks:
        with TemporaryDirectory() as folder:
            results.append(
                survives(Path(folder), ranks, options.kills, options.seed, options.settings)
            )
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
