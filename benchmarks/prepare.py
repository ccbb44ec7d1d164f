"""What `prepare` costs: its rate, the work that stays on one core, an added file, and its growth.

The corpus is repeated to each size, with every document numbered so that no two parts are alike.
Linux only. "Start-up" is what the same command takes for a few documents.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from itertools import count, cycle
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.corpus.text import Text
from pretrain.readers.chunks import in_batches
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.training import trained_tokenizer

SCRIPT = str(Path(__file__).absolute())
MEASURES = ("rate", "serial", "increment", "growth")


class Cost(NamedTuple):
    seconds: float  # from start to exit
    after_imports: float
    own: float  # the first process's CPU seconds, after its imports
    workers: float
    own_mb: float  # peak resident memory
    worker_mb: float


class Bench:
    def __init__(self, corpus: str | None) -> None:
        text = Text.find("the corpus", corpus and str(Path(corpus).absolute()), DataSettings())
        self.tokenizer = trained_tokenizer(text, TokenizerSettings(vocab_size=30_522))
        self.batches = [[c.text for c in batch] for batch in in_batches(text.chunks(), 4_000_000)]

    def write(self, folder: str, files: int, megabytes: float, by_line: bool = False) -> str:
        texts = [text for batch in self.batches for text in batch]
        texts = [line for text in texts for line in text.splitlines()] if by_line else texts
        ending = "\n" if by_line else "\n\n"
        documents = (f"{text} {n}{ending}".encode() for n, text in zip(count(), cycle(texts)))
        Path(folder).mkdir()
        for number in range(files):
            with Path(folder, f"{number:03}.txt").open("wb") as file:
                left = megabytes * 1e6
                while left > 0:
                    left -= file.write(next(documents))
        return f"data.train={folder}"

    def rate(self, megabytes: int) -> Iterator[str]:
        text = self.write("rate", 1, megabytes)
        before, cost, bare = self._bare_rate(), prepare(text), self._bare_rate()
        bare, ours = (before + bare) / 2, megabytes / cost.seconds
        yield f"{megabytes} MB: prepare {ours:.2f} MB/s, {ours / bare:.0%} of the bare {bare:.2f}"
        yield f"  warm start {prepare(text, cold=False).seconds:.1f} s; cache {cache_mb():.0f} MB"
        mapped = megabytes / measured("map", "rate/000.txt").seconds
        yield f"  datasets.map in two processes {mapped:.2f} MB/s; prepare is {ours / mapped:.2f}x"

    def serial(self, megabytes: int) -> Iterator[str]:
        text, few = self.write("serial", 1, megabytes), self.write("few", 1, 0.02)
        for masking in ("ngram", "whole_word", "pmi", "ernie"):
            start, cost = (prepare(each, f"masking={masking}") for each in (few, text))
            own, work = cost.own - start.own, cost.own - start.own + cost.workers
            yield (
                f"{masking}, {megabytes} MB: {work / megabytes:.3f} CPU s/MB, {own / work:.2%} on "
                f"one core; cache {cache_mb() / megabytes:.2f} of the text; peak MB "
                f"{cost.own_mb:.0f}, and {cost.worker_mb:.0f} in a worker"
            )
            if masking in ("ngram", "whole_word"):
                one = prepare(text, f"masking={masking}", cores=1).after_imports
                ratio = (one - start.after_imports) / (cost.after_imports - start.after_imports)
                yield f"  {len(os.sched_getaffinity(0))} cores are {ratio:.2f} times as fast as one"

    def increment(self, _: int) -> Iterator[str]:
        asked = self.write("increment", 20, 2.5), "masking=whole_word"
        first, size, warm = prepare(*asked), cache_mb(), prepare(*asked, cold=False)
        Path("increment/010-new.txt").write_text("\n\n".join(self.batches[0])[:100_000], "utf-8")
        added = prepare(*asked, cold=False)
        share = (added.own + added.workers - warm.own) / (first.own + first.workers - warm.own)
        yield f"100 kB more, on 20 files of 2.5 MB: {share:.1%} of the work"
        yield f"  {cache_mb() / size - 1:.1%} more cache"

    def growth(self, megabytes: int) -> Iterator[str]:
        for size in (megabytes, 10 * megabytes):
            asked = self.write("growth", 1, size, by_line=True), "data.documents=lines"
            cost, warm = prepare(*asked), prepare(*asked, cold=False)
            yield (
                f"{size} MB of lines: {cost.seconds:.0f} s, {cost.own:.1f} CPU s on one core; peak "
                f"MB {cost.own_mb:.0f}, and {cost.worker_mb:.0f} in a worker; warm start "
                f"{warm.seconds:.1f} s"
            )
            shutil.rmtree("growth")

    def _bare_rate(self) -> float:
        """Measure the MB/s of tokenising text in memory on all cores, and keeping nothing."""
        encoder, started = text_tokenizer(self.tokenizer), time.perf_counter()
        for batch in self.batches:
            encoder.encode_batch_fast(batch, add_special_tokens=False)
        seconds = time.perf_counter() - started
        return sum(len(text.encode()) + 2 for b in self.batches for text in b) / 1e6 / seconds


def cache_mb() -> float:
    return sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file()) / 1e6


def prepare(*settings: str, cold: bool = True, cores: int | None = None) -> Cost:
    if cold:
        shutil.rmtree("cache", ignore_errors=True)
    return measured("prepare", "tokenizer.name=tokenizer", *settings, cores=cores)


def measured(*arguments: str, cores: int | None = None) -> Cost:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "-c", allowed, sys.executable, SCRIPT, "--child", *arguments]
    environment, started = os.environ | {"PRETRAIN_CACHE": "cache"}, time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(time.perf_counter() - started, *json.loads(done.stdout.splitlines()[-1]))


def child(command: str, *arguments: str) -> None:
    import pretrain.commands.prepare  # noqa: F401
    from pretrain.cli import main as command_line

    started, used = time.perf_counter(), time.process_time()
    sys.argv = ["pretrain", command, *arguments]
    command_line() if command == "prepare" else as_run_mlm(*arguments)
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    # Unlike `ru_maxrss`, this does not start from the parent's.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    times = [time.perf_counter() - started, time.process_time() - used, sum(workers[:2])]
    print(json.dumps([*times, int(peak) * 1.024e-3, workers.ru_maxrss * 1.024e-3]))


def as_run_mlm(path: str) -> None:
    """Its tokenising step alone: it then joins the lines into rows, in a second pass."""
    from datasets import Dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("tokenizer")

    def tokenised(batch: Any) -> Any:
        return tokenizer(batch["text"], return_special_tokens_mask=True)

    lines = Dataset.from_text(path, cache_dir="datasets")
    lines.map(tokenised, batched=True, num_proc=2, remove_columns=["text"])
    shutil.rmtree("datasets")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="default: the embedded corpus")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--megabytes", type=int, help="default: 500 for the rate, and else 200")
    options = parser.parse_args()
    bench = Bench(options.corpus)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        bench.tokenizer.save_pretrained("tokenizer")
        for name in options.only:
            for line in getattr(bench, name)(options.megabytes or (500 if name == "rate" else 200)):
                print(line, flush=True)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
