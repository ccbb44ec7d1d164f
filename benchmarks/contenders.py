"""The ways of training that the benchmarks compare, on one corpus, shape and device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from accelerate.utils import send_to_device
from datasets import Dataset, disable_progress_bars
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from transformers import (
    BertTokenizer,
    DataCollatorForLanguageModeling,
)

from pretrain.arrays import IGNORED
from pretrain.cache.entries import cached
from pretrain.config.data import DataSettings, TokenizerSettings
from pretrain.config.presets import CONFIG_FOLDER, load_strategy
from pretrain.config.train import MOST_STEPS, LoopSettings, ModelSettings
from pretrain.corpus.splits import Corpus, prepare_corpus
from pretrain.corpus.text import Text
from pretrain.data.dataset import MaskedRows
from pretrain.data.packing import PackedRows
from pretrain.masking.masker import DocumentMasker
from pretrain.objectives.base import objective_named
from pretrain.objectives.model import MaskedLM
from pretrain.runtime.distributed import start_accelerator
from pretrain.tokenization.training import trained_tokenizer
from pretrain.training.build import new_model, pretrainer, step_stream
from pretrain.training.optimiser import make_optimiser

NAMES = {
    "stock": "(a) stock BertForMaskedLM",
    "sparse": "(b) the same, head on targets only",
    "ours": "(c) pretrain, classic",
    "transfer": "the default recipe, which does more",
    "compiled": "(c) with train.compile",
    "modernbert": "ModernBertForMaskedLM",
}


@dataclass(frozen=True)
class Setup:
    corpus: str | None = None
    validation: str | None = None
    model: str = "tiny"
    vocab_size: int = 30_522
    rows: int = 32
    length: int = 128
    dropout: float = 0.0
    masking: str = "ngram_15"

    def prepare(self) -> Corpus:
        data = DataSettings(train=self.corpus, validation=self.validation, max_length=self.length)
        text = Text.find("the corpus", self.corpus, data)
        ids = trained_tokenizer(text, TokenizerSettings(vocab_size=self.vocab_size)).get_vocab()
        # A small corpus cannot fill the vocabulary.
        ids |= {f"[unused{index}]": index for index in range(len(ids), self.vocab_size)}
        return prepare_corpus(data, BertTokenizer(vocab=ids))

    @property
    def shape(self) -> ModelSettings:
        preset = yaml.safe_load((CONFIG_FOLDER / f"model/{self.model}.yaml").read_text("utf-8"))
        return ModelSettings(**preset["model"], dropout=self.dropout)


class Contender(ABC):
    """Whole steps: loading, forward, backward, clipping and the optimiser."""

    model: Any

    def __init__(self, setup: Setup, precision: str = "auto") -> None:
        self.accelerator = start_accelerator(precision)
        self.loop = LoopSettings(
            steps=MOST_STEPS,
            batch_size=setup.rows,
            micro_batch_size=setup.rows,
            learning_rate=1e-4,
            warmup_share=0,
            decay_share=0,
        )
        self.batches: Iterator[Any] = iter(())
        self.waited = 0.0

    def step(self) -> int:
        """Returns the number of tokens that were not padding."""
        started = time.perf_counter()
        batch = next(self.batches)
        self.waited += time.perf_counter() - started
        return self.learn(batch)

    def set_rate(self, rate: float) -> None:
        self.loop = replace(self.loop, learning_rate=rate)

    @abstractmethod
    def learn(self, batch: Any) -> int: ...


class Ours(Contender):
    def __init__(self, setup: Setup, corpus: Corpus, recipe: str, **changes: Any) -> None:
        """The `changes` are to settings of `train`."""
        super().__init__(setup, changes.get("precision", "auto"))
        preset = yaml.safe_load((CONFIG_FOLDER / f"recipe/{recipe}.yaml").read_text("utf-8"))
        self.loop = replace(self.loop, **preset.get("train", {}) | changes)
        objective = objective_named("mlm", preset.get("objective", {}).get("auxiliary"))
        self.model = new_model(setup.shape, corpus.tokenizer, setup.length, corpus.log_prior, 0)
        model = MaskedLM(self.model, objective)
        for head in model.heads.values():
            head.start_from_corpus(corpus)
        masker = DocumentMasker(load_strategy(setup.masking), corpus.vocabulary)
        rows = MaskedRows(PackedRows(corpus.train), masker, objective, 0)
        self._trainer = pretrainer(model, self.loop, 0, rows)
        self.loop = self._trainer.settings  # as fitted to the device
        stream = step_stream(self._trainer, rows, range(1, MOST_STEPS), corpus.train.counts)
        self.batches = stream.loader(self.loop.workers, self.accelerator.device)

    def learn(self, batch: Any) -> int:
        self._trainer.settings = self.loop
        self._trainer.step(batch)
        return int(batch.counts["tokens"])


class Theirs(Contender):
    """`run_mlm`'s data set, collator and step, without the overhead of its `Trainer`."""

    def __init__(self, name: str, setup: Setup, corpus: Corpus) -> None:
        super().__init__(setup)
        self._sparse = name == "sparse"
        shape = replace(setup.shape, initialisation="stock")
        if name == "modernbert":  # helped by our frequency prior, and with its head on targets only
            shape = replace(setup.shape, architecture="modernbert")
        self.model = new_model(shape, corpus.tokenizer, setup.length, corpus.log_prior, 0)
        if name == "modernbert":
            self.model.sparse_prediction = True
        self._optimiser = make_optimiser(self.model.to(self.accelerator.device), self.loop)
        loader = DataLoader(
            grouped_text(corpus, setup.length),
            batch_size=setup.rows,
            shuffle=True,
            drop_last=True,
            collate_fn=DataCollatorForLanguageModeling(corpus.tokenizer),
            pin_memory=self.accelerator.device.type == "cuda",
        )
        self.batches = chain.from_iterable(repeat(loader))

    def learn(self, batch: Any) -> int:
        inputs = send_to_device(dict(batch), self.accelerator.device, non_blocking=True)
        with self.accelerator.autocast():
            if self._sparse:
                labels = inputs.pop("labels")
                states = self.model.bert(**inputs).last_hidden_state[labels != IGNORED]
                loss = cross_entropy(self.model.cls(states), labels[labels != IGNORED])
            else:
                loss = self.model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.loop.max_grad_norm)
        for group in self._optimiser.param_groups:
            group["lr"] = self.loop.learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        return int(batch["attention_mask"].sum())


def contender(name: str, setup: Setup, corpus: Corpus) -> Contender:
    if name in ("stock", "sparse", "modernbert"):
        return Theirs(name, setup, corpus)
    recipe = "transfer" if name == "transfer" else "classic"
    return Ours(setup, corpus, recipe, fast_math=True, compile=name == "compiled")


def grouped_text(corpus: Corpus, length: int) -> Dataset:
    """The training text cut into full rows, in a memory-mapped data set."""
    rows, ids = PackedRows(corpus.train), corpus.vocabulary

    def build(folder: Path) -> None:
        disable_progress_bars()
        tokens = rows.read(np.arange(len(rows)), np.zeros(len(rows), np.uint64))[0].tokens
        text = tokens[: len(tokens) // (length - 2) * (length - 2)].reshape(-1, length - 2)
        framed = np.pad(text, ((0, 0), (1, 1)), constant_values=(ids.cls_id, ids.sep_id))
        columns = {
            "input_ids": framed,
            "attention_mask": np.ones_like(framed),
            "special_tokens_mask": np.pad(0 * text, ((0, 0), (1, 1)), constant_values=1),
        }
        Dataset.from_dict(columns).save_to_disk(folder)

    return Dataset.load_from_disk(cached("grouped", [corpus.fingerprints, length], build))
