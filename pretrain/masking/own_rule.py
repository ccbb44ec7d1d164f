"""A user's own selection rule, which is called for each document with a keyed generator."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from pretrain.arrays import Flags, Ints, offsets
from pretrain.errors import UserError, require
from pretrain.files import Stamp, stamp_of
from pretrain.masking.documents import Documents, Vocabulary
from pretrain.masking.strategy import Strategy
from pretrain.masking.units import Units
from pretrain.seeding import derive, key


@dataclass(frozen=True)
class Document:
    """What a rule is given: one document, or the part of it that lies in one row."""

    ids: Ints
    units: Ints  # the number of each token's unit, from 0
    rate: float  # as in force at this step
    _spellings: Sequence[str]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def tokens(self) -> list[str]:
        require(self._spellings, "This rule reads tokens, so it needs Masker.from_tokenizer.")
        return [self._spellings[each] for each in self.ids.tolist()]


Rule = Callable[[Document, np.random.Generator], ArrayLike]
_stamps: dict[ModuleType, Stamp | None] = {}


def load_rule(name: str) -> Rule:
    """Import a rule, also from the working directory, which the `pretrain` script leaves out."""
    module, _, function = name.rpartition(".")
    sys.path.append(str(Path.cwd()))
    try:
        rule: Rule = getattr(import_module(module), function, None)  # type: ignore[assignment]
    except ModuleNotFoundError as error:
        raise UserError(
            f"masking.selection={name} cannot be imported: {error}. Put its module in the working "
            "directory, or on PYTHONPATH."
        ) from None
    finally:
        sys.path.pop()
    require(callable(rule), f"masking.selection={name}: {module} has no function {function}.")
    return rule


def refresh_rule(name: str) -> None:
    """Import a rule again, since a notebook's user may have edited it since the last job."""
    module = sys.modules.get(name.rpartition(".")[0])
    if module and module in _stamps and _stamps[module] != _stamp(module):
        del sys.modules[module.__name__]
    invalidate_caches()
    load_rule(name)
    module = sys.modules[name.rpartition(".")[0]]
    _stamps[module] = _stamp(module)


def _stamp(module: ModuleType) -> Stamp | None:
    file = module.__name__ != "__main__" and getattr(module, "__file__", None)
    return stamp_of(Path(file)) if file else None


def select_by_own_rule(documents: Documents, strategy: Strategy, vocabulary: Vocabulary) -> Flags:
    """Call the user's rule, and take each unit whole if the rule chooses any of its tokens."""
    rule, rate = load_rule(strategy.selection), strategy.rate or strategy.start_probability or 0.0
    numbers, chosen = np.cumsum(documents.unit_starts(strategy.unit_kinds)), [np.zeros(0, bool)]
    seeds = derive(documents.keys, key("own rule")).tolist()
    for start, length, seed in zip(
        offsets(documents.lengths), documents.lengths, seeds, strict=True
    ):
        if not length:
            continue
        ids, own = documents.tokens[start : start + length], numbers[start : start + length]
        document = Document(ids.copy(), own - own[0], rate, vocabulary.spellings)
        chosen.append(flags := np.asarray(rule(document, np.random.default_rng(seed))))
        require(
            flags.dtype == bool and flags.shape == ids.shape,
            f"masking.selection={strategy.selection} must return True or False for each token. "
            f"For {length} tokens it returned {flags.dtype} values of shape {flags.shape}.",
        )
    units, counted = Units.of(documents, strategy), np.append(0, np.cumsum(np.concatenate(chosen)))
    return units.tokens_of(counted[units.starts + units.sizes] > counted[units.starts], documents)
