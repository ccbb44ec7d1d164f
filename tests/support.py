"""Text and helpers that tests share."""

import json
import os
import random
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent

PAIRS = {
    "baker": "kneads dough",
    "sailor": "mends nets",
    "farmer": "sows barley",
    "painter": "mixes colours",
    "miner": "digs coal",
    "tailor": "cuts cloth",
    "doctor": "sets bones",
    "shepherd": "counts lambs",
}
PLACES = ["harbour", "market", "valley", "village", "orchard", "bridge", "meadow", "tower"]


class Outcome(NamedTuple):
    out: str
    err: str


def story(documents, seed=0):
    """Sentences in which a word's neighbours say much about it."""
    rng = random.Random(seed)

    def sentence():
        worker, work = rng.choice(list(PAIRS.items()))
        return f"The {worker} {work} near the {rng.choice(PLACES)}."

    blocks = ("\n".join(sentence() for _ in range(rng.randint(1, 7))) for _ in range(documents))
    return "\n\n".join(blocks) + "\n"


def run(*command, cwd, env=None, fails=False):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    return Outcome(result.stdout, result.stderr)


def run_pretrain(*arguments, **options):
    return run(sys.executable, "-m", "pretrain", *arguments, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch_two(*arguments, **options):
    launcher = [sys.executable, "-m", "accelerate.commands.launch"]
    config = ["--config_file", ROOT / "conf/accelerate/cpu_2.yaml"]
    port = ["--main_process_port", free_port()]
    return run(*launcher, *config, *port, "-m", "pretrain", *arguments, **options)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def series(folder, name):
    return {row["step"]: row[name] for row in metrics(folder) if name in row}


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def preset(name, **changes):
    """The strategy that `masking=name` gives."""
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf

    from pretrain.config import CONFIG_FOLDER

    with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        config = compose("train", [f"masking={name}"])
    return OmegaConf.to_object(OmegaConf.merge(config.masking, changes))


def word_tokenizer(words):
    from transformers import BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
