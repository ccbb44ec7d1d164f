"""The settings that make up a masking strategy. Each file in `conf/masking/` is one of these."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pretrain.errors import LARGEST_REAL, MOST_COUNTED, require, require_choice, require_range
from pretrain.masking.selection import SAMPLERS, Sampler

# The layers of tags that each unit is made of.
UNIT_KINDS = {
    "token": (),
    "word": ("word",),
    "phrase": ("word", "phrase"),
    "entity": ("word", "entity"),
    "phrase+entity": ("word", "phrase", "entity"),
    "collocation": ("word", "collocation"),
}
_LOWEST_RATE = 1e-9
_LONGEST_SPAN = 10_000  # units, which is more than a row holds
FILE_SOURCES = ("dictionary", "lexicon", "synonyms")
_SOURCE_NEEDS = {
    "dictionary": "words, as with masking=whole_word or masking.unit=word",
    "lexicon": "masking=phrase, entity or pmi, or such a masking.unit",
    "annotations": "masking=phrase or entity, or such a masking.unit",
    "tagger": "masking=phrase or entity, or such a masking.unit",
    "synonyms": "masking=similar_word, or a masking.similar_share",
    "embeddings": "masking=similar_word, or a masking.similar_share",
}
SOURCES = tuple(_SOURCE_NEEDS)


@dataclass
class Strategy:
    unit: Any = "token"  # or a list of units: stages of equal length
    plain_words: bool = True
    selection: str = "budget"
    rate: float | None = None
    final_rate: float | None = None
    start_probability: float | None = None
    rate_of: str = "tokens"
    rounding: str = "nearest"
    max_targets: int | None = None
    span_weights: list[float] = field(default_factory=lambda: [1.0])
    gap: int = 0
    short_text_rules: bool = False
    corruption_per: str = "token"
    mask_share: float = 0.8
    similar_share: float = 0.0
    random_share: float = 0.1
    random_from: str = "vocabulary"
    copies: int | None = None
    dictionary: str | None = None
    lexicon: str | None = None
    annotations: str | None = None
    tagger: str | None = None
    synonyms: str | None = None
    embeddings: str | None = None

    def __post_init__(self) -> None:
        self._check_choices()
        self._check_spans()
        self._check_rate()
        self._check_selection()
        self._check_corruption()

    @property
    def sampler(self) -> Sampler:
        return SAMPLERS.get(self.selection, Sampler(self.selection, has_budget=False))

    @property
    def has_own_rule(self) -> bool:
        """A user's function, named as `package.module.function`."""
        parts = str(self.selection).split(".")
        return len(parts) > 1 and all(map(str.isidentifier, parts))

    @property
    def stages(self) -> list[str]:
        return list(self.unit) if isinstance(self.unit, list | tuple) else [self.unit]

    @property
    def unit_kinds(self) -> tuple[str, ...]:
        """The tags that any stage needs, with the words first."""
        return tuple(dict.fromkeys(kind for unit in self.stages for kind in UNIT_KINDS[unit]))

    @property
    def scheduled(self) -> bool:
        return self.final_rate is not None or len(self.stages) > 1

    @property
    def span_odds(self) -> tuple[float, ...]:
        """The chance of a span of 1, 2, 3, ... units."""
        total = sum(self.span_weights)
        return tuple(weight / total for weight in self.span_weights)

    @property
    def mean_span(self) -> float:
        return sum(length * odds for length, odds in enumerate(self.span_odds, start=1))

    def at(self, progress: float) -> Self:
        """The unit and rate in force, from 0 at a run's first step to 1 at its last."""
        if not self.scheduled:
            return self
        progress, stages, rate = min(max(progress, 0.0), 1.0), self.stages, self.rate
        if rate is not None and self.final_rate is not None:
            low, high = sorted((rate, self.final_rate))
            rate = min(max(rate + (self.final_rate - rate) * progress, low), high)
        unit = stages[min(int(progress * len(stages)), len(stages) - 1)]
        return replace(self, unit=unit, rate=rate, final_rate=None)

    def kind_from(self, source: str) -> str | None:
        """The layer that a lexicon, annotations or a tagger gives units to."""
        kinds = ("phrase", "collocation", "entity") if source == "lexicon" else ("entity", "phrase")
        return next((kind for kind in kinds if kind in self.unit_kinds), None)

    def uses(self, source: str) -> bool:
        if source in ("synonyms", "embeddings"):
            return self.similar_share > 0
        return bool(self.unit_kinds if source == "dictionary" else self.kind_from(source))

    def _check_choices(self) -> None:
        for unit in self.stages or [self.unit]:
            require_choice("masking.unit", unit, tuple(UNIT_KINDS))
        require(
            self.has_own_rule or self.selection in tuple(SAMPLERS),
            f"masking.selection is {self.selection!r}; choose from {', '.join(SAMPLERS)}, or name "
            "a function of your own as package.module.function.",
        )
        for name, choices in {
            "rate_of": ("tokens", "units"),
            "rounding": ("nearest", "up", "stochastic"),
            "corruption_per": ("token", "unit", "span"),
            "random_from": ("vocabulary", "frequency", "words"),
        }.items():
            require_choice(f"masking.{name}", getattr(self, name), choices)
        require_range(1, MOST_COUNTED, "masking", self, "copies", "max_targets")

    def _check_spans(self) -> None:
        require(
            all(0 <= weight < math.inf for weight in self.span_weights) and any(self.span_weights),
            f"masking.span_weights is {self.span_weights}; give the odds of spans of 1, 2, 3, ... "
            "units, none negative and at least one positive.",
        )
        require_range(0, LARGEST_REAL, "masking", self, "span_weights")
        require_range(0, _LONGEST_SPAN, "masking", self, "gap")
        require(
            len(self.span_weights) <= _LONGEST_SPAN,
            f"masking.span_weights must have at most {_LONGEST_SPAN:,} weights.",
        )
        if not self.plain_words:
            require(
                all(len(UNIT_KINDS[unit]) > 1 for unit in self.stages),
                "masking.plain_words=false leaves only phrases, entities or collocations to mask, "
                f"and masking.unit={self.unit} has none.",
            )
            require(
                len(self.span_weights) == 1 and not self.gap and not self.sampler.cuts_units,
                "With masking.plain_words=false the units do not lie side by side, so they cannot "
                "form spans: leave out masking.span_weights and masking.gap, and select by walk "
                "or budget.",
            )

    def _check_rate(self) -> None:
        require(
            (self.rate is None) != (self.start_probability is None),
            "Set exactly one of masking.rate (the share of tokens masked) and "
            "masking.start_probability (the chance of opening a span), and the other to null.",
        )
        if self.start_probability is not None:
            require(
                not self.sampler.has_budget,
                "masking.start_probability needs masking.selection=walk; a budget takes "
                "masking.rate.",
            )
            require(
                0 < self.start_probability <= 1,
                f"masking.start_probability is {self.start_probability}; it must be above 0 and "
                "at most 1.",
            )
            require(self.final_rate is None, "masking.final_rate needs a masking.rate to start at.")
        highest = self.mean_span / (self.mean_span + self.gap)
        for name, rate in (("rate", self.rate), ("final_rate", self.final_rate)):
            require(
                rate is None or 0 < rate <= highest,
                f"masking.{name} is {rate}; it must be above 0 and at most {highest:.3g}"
                + (f" with these spans and masking.gap={self.gap}." if self.gap else "."),
            )
        require_range(_LOWEST_RATE, 1, "masking", self, "rate", "final_rate", "start_probability")

    def _check_selection(self) -> None:
        require(
            self.sampler.has_budget
            or self.has_own_rule
            or (self.rounding, self.max_targets, self.rate_of) == ("nearest", None, "tokens"),
            f"masking.selection={self.selection} draws for each unit and has no budget, so "
            "masking.rounding, masking.max_targets and masking.rate_of do not apply. Leave them at "
            "nearest, null and tokens, or set masking.selection=budget.",
        )
        require(
            not self.sampler.cuts_units or (not self.gap and self.rate_of == "tokens"),
            f"masking.selection={self.selection} merges spans and counts tokens, so it takes "
            "neither a masking.gap nor masking.rate_of=units.",
        )
        require(
            not self.sampler.one_run or (not self.unit_kinds and len(self.span_weights) == 1),
            f"masking.selection={self.selection} takes one run of tokens, whose length follows "
            "from the rate. It needs masking.unit=token, and no masking.span_weights.",
        )

    def _check_corruption(self) -> None:
        shares = (self.mask_share, self.similar_share, self.random_share)
        require(
            all(share >= 0 for share in shares) and sum(shares) <= 1 + 1e-9,
            "masking.mask_share ({}), masking.similar_share ({}) and masking.random_share ({}) "
            "must be at least 0 and add up to at most 1; the remaining targets are shown "
            "unchanged.".format(*shares),
        )
        require(
            not (self.similar_share or self.random_from == "words")
            or (
                "token" not in self.stages
                and self.corruption_per != "token"
                and not self.sampler.cuts_units
            ),
            "masking.similar_share and masking.random_from=words replace whole words. They need a "
            "masking.unit other than token, masking.corruption_per=unit or span, and a "
            "masking.selection of walk or budget, since the others can stop inside a word.",
        )
        require(
            not (self.synonyms and self.embeddings),
            "Set masking.synonyms or masking.embeddings, not both: each gives the similar words.",
        )


def refuse_unused_sources(strategies: Iterable[Strategy]) -> None:
    """A file or model that no strategy would read is a mistake, and must not pass for a success."""
    strategies = list(strategies)
    for source, needs in _SOURCE_NEEDS.items():
        given = [strategy for strategy in strategies if getattr(strategy, source) is not None]
        require(
            not given or any(strategy.uses(source) for strategy in given),
            f"masking.{source} is set, but this masking would not use it: it needs {needs}.",
        )
