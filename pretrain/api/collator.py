"""Any strategy as a data collator for a Hugging Face `Trainer` or a torch `DataLoader`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from pretrain.api.masker import Masker
from pretrain.errors import require

_UNSET = -1.0
# Read by the masker, and not passed on to the model.
_UNIT_COLUMNS = ("word_ids", "span_ids")


class MaskingCollator:
    """A replacement for `DataCollatorForLanguageModeling`. `docs/api.md` describes it."""

    def __init__(
        self,
        tokenizer: Any,
        strategy: str,
        *,
        corpus: str | PathLike[str] | Sequence[str] | None = None,
        pad_to_multiple_of: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        self.tokenizer = tokenizer  # a Trainer saves a collator's tokenizer with the model
        self._masker = Masker.from_tokenizer(
            tokenizer, strategy, corpus=corpus, seed=seed, **settings
        )
        self._multiple = pad_to_multiple_of or 1
        self._padding = {
            "input_ids": tokenizer.pad_token_id,
            "token_type_ids": tokenizer.pad_token_type_id,
            "special_tokens_mask": 1,
            **dict.fromkeys(_UNIT_COLUMNS, -1),
        }
        self._progress = torch.full((), _UNSET, dtype=torch.float64)
        if self._masker._strategy.scheduled:
            self._progress.share_memory_()  # so that loader workers follow the schedule too
        self.callback: TrainerCallback = _Progress(self._progress)

    def set_progress(self, progress: float) -> None:
        """Set the progress in a loop of your own: 0 at the first step, and 1 at the last."""
        self._progress.fill_(max(0.0, progress))

    def __call__(self, examples: Sequence[Any]) -> dict[str, torch.Tensor]:
        progress = self._progress.item()
        require(
            progress != _UNSET or not self._masker._strategy.scheduled,
            "This strategy changes during training. Pass callbacks=[collator.callback] to the "
            "Trainer, or call collator.set_progress in a loop of your own.",
        )
        batch = self._padded([e if isinstance(e, Mapping) else {"input_ids": e} for e in examples])
        protected = batch["attention_mask"] == 0
        if "special_tokens_mask" in batch:
            protected |= batch.pop("special_tokens_mask") != 0
        batch["input_ids"], batch["labels"] = self._masker(
            batch["input_ids"],
            # A collator is told neither the epoch nor a row's number. A draw from torch's generator
            # stands for the first, and the row's content for the second.
            epoch=torch.randint(2**62, (len(examples),)).numpy(),
            indices=np.zeros(len(examples), dtype=np.int64),
            protected=protected,
            progress=progress,
            **{name: batch.pop(name) for name in _UNIT_COLUMNS if name in batch},
        )
        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def _padded(self, examples: list[Mapping[str, Any]]) -> dict[str, Any]:
        lengths = [len(example["input_ids"]) for example in examples]
        width = -(-max(lengths) // self._multiple) * self._multiple
        left = self.tokenizer.padding_side == "left"
        positions = [slice(width - length, None) if left else slice(length) for length in lengths]
        batch = {}
        for name, first in examples[0].items():
            if name == "labels":
                continue
            if not isinstance(first, list | tuple) and not np.ndim(first):
                batch[name] = np.array([example[name] for example in examples])
                require(
                    batch[name].dtype.kind in "biuf",
                    f"Remove the column {name}: it is not numbers.",
                )
                continue
            dtype = float if name in _UNIT_COLUMNS else np.int64
            batch[name] = np.full((len(examples), width), self._padding.get(name, 0), dtype)
            for row, example in enumerate(examples):
                require(
                    len(example[name]) == lengths[row],
                    f"Remove the column {name}: it does not have one value for each token.",
                )
                batch[name][row, positions[row]] = example[name]
        if "attention_mask" not in batch:
            batch["attention_mask"] = (batch["input_ids"] != self._padding["input_ids"]).astype(
                np.int64
            )
        return batch


class _Progress(TrainerCallback):  # type: ignore[misc]
    def __init__(self, progress: torch.Tensor) -> None:
        self._progress = progress

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress.fill_(state.global_step / max(1, state.max_steps - 1))

    on_init_end = on_train_begin = on_step_end
