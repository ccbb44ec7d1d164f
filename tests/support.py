"""Text and helpers that tests share."""

import json
import os
import random
import string
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ranks import Job, free_port

from pretrain.config.presets import load_strategy

ROOT = Path(__file__).resolve().parent.parent
CHINESE = ROOT / "docs/samples/zh.txt"

preset = load_strategy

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


def resolved(command, *arguments):
    """Return a command line's composition and its job, without running it."""
    from hydra import initialize_config_dir

    from pretrain.config.compose import compose, store_defaults
    from pretrain.config.job import resolve
    from pretrain.config.overrides import for_hydra

    store_defaults(command)
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        composition = compose(command, for_hydra(command, list(arguments)))
        return composition, resolve(composition)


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


def on_ranks(ranks, *arguments, cwd, **options):
    with Job(arguments, cwd, ranks, **options) as job:
        assert job.wait() == [0] * ranks, job.output
    return job.output


def weights(folder):
    return [path.read_bytes() for path in sorted(folder.glob("model/*.safetensors"))]


def results(folder):
    """The log without its timings."""
    timings = dict.fromkeys(["train/tokens_per_second", "train/utilisation"])
    return [row | timings for row in metrics(folder)]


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


def word_tokenizer(words):
    from transformers import BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


FAMILIES = ["wordpiece", "byte-level", "sentencepiece"]


@cache
def family_tokenizer(family):
    """A small real tokenizer of the family, which knows the story and the Chinese sample."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    roles = {role + "_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    options = {"special_tokens": list(roles.values()), "show_progress": False}
    chinese = CHINESE.read_text(encoding="utf-8").splitlines()
    alphabet = sorted({*string.printable.strip(), *"".join(chinese), "é"})
    if family == "wordpiece":
        pieces = [*alphabet, *(f"##{c}" for c in alphabet), "the", "near", "##er", "##ing", "##our"]
        return word_tokenizer(pieces)
    if family == "byte-level":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        everything = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=420, initial_alphabet=everything, **options)
        backend.train_from_iterator([story(20), *chinese], trainer)
    else:
        pieces = [*roles.values(), "▁", *alphabet, "▁the", "▁near", "▁b", "er", "ing", "语言"]
        backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=1))
        backend.normalizer = normalizers.Replace("\n", " ")
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
