"""How `prepare` compares with the bare tokenizer, and how time and memory grow with the text.

The corpus, a plain UTF-8 file, is repeated to each size. Memory is read from /proc, so Linux only.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pretrain.corpus.chunks import in_batches
from pretrain.corpus.encoder import text_encoder
from pretrain.corpus.text import Text
from pretrain.corpus.tokenizer import trained_tokenizer
from pretrain.reports.terminal import show_table
from pretrain.settings.train import DataSettings, TokenizerSettings


def run(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds from start to exit, and the peak of the process's own megabytes (no mapped pages)."""
    environment = os.environ | {"PRETRAIN_CACHE": str(folder / "cache"), "WANDB_MODE": "disabled"}
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [sys.executable, "-m", "pretrain", *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="default: the embedded corpus")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[50, 500])
    options = parser.parse_args()
    text = Text.find("the corpus", options.corpus, DataSettings())
    tokenizer = trained_tokenizer(text, TokenizerSettings(vocab_size=30_522))
    batches = [[each.text for each in batch] for batch in in_batches(text.chunks(), 4_000_000)]
    content = "".join(f"{chunk}\n\n" for batch in batches for chunk in batch).encode()
    encoder = text_encoder(tokenizer)

    def bare_rate() -> float:
        """In MB/s, on all cores, from text in memory to encodings that are thrown away."""
        started = time.perf_counter()
        for batch in batches:
            encoder.encode_batch_fast(batch, add_special_tokens=False)
        return len(content) / 1e6 / (time.perf_counter() - started)

    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer.save_pretrained(folder / "tokenizer")
        for megabytes in options.megabytes:
            with (folder / "text.txt").open("wb") as file:
                while (room := megabytes * 10**6 - file.tell()) > 0:
                    file.write(
                        content[: content.find(b" ", room)] if room < len(content) else content
                    )
            settings = ["data.train=text.txt", "tokenizer.name=tokenizer"]
            before = bare_rate()
            seconds, memory = run(folder, "prepare", *settings)
            bare = (before + bare_rate()) / 2
            start_up, _ = run(folder, "prepare", *settings)
            train = ["train", *settings, f"run.dir=run-{megabytes}", "train.eval_rows=16"]
            first_step, _ = run(folder, *train, "train.stop_after=1")
            _, training_memory = run(folder, *train, "train.stop_after=60")
            rows.append(
                {
                    "Text, MB": f"{megabytes}",
                    "prepare, s": f"{seconds:.1f}",
                    "  of which start-up": f"{start_up:.1f}",
                    "Bare tokenizer, MB/s": f"{bare:.1f}",
                    "prepare, share of that": f"{megabytes / seconds / bare:.0%}",
                    "  without start-up": f"{megabytes / (seconds - start_up) / bare:.0%}",
                    "prepare, MB": f"{memory:.0f}",
                    "A run of one step, s": f"{first_step:.1f}",
                    "Training, MB": f"{training_memory:.0f}",
                }
            )
    header, *lines = ([name, *(row[name] for row in rows)] for name in rows[0])
    show_table(header, lines)


if __name__ == "__main__":
    main()
