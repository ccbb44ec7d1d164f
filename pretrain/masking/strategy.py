"""The settings that make up a masking strategy. Each file in `conf/masking/` is one of these."""

from dataclasses import replace
from typing import Literal, Self

from pretrain.errors import require, require_choice
from pretrain.masking.selection import SAMPLERS, Sampler
from pretrain.settings import COUNT, REAL, SHARE, Range, Role, Settings, setting, settings_group

# The kinds of tags that each unit needs.
UNIT_KINDS = {
    "token": (),
    "word": ("word",),
    "phrase": ("word", "phrase"),
    "entity": ("word", "entity"),
    "phrase+entity": ("word", "phrase", "entity"),
    "collocation": ("word", "collocation"),
}
_RATES = Range(1e-9, 1)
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


@settings_group
class Strategy(Settings):
    unit: str | list[str] = setting(
        "token", f"One of {', '.join(UNIT_KINDS)}. A list gives stages of equal length."
    )
    plain_words: bool = setting(
        True, "Whether words outside any phrase, entity or collocation can be targets."
    )
    selection: str = setting(
        "budget",
        "`walk`, `budget`, `cover`, `sweep`, `fragment`, or your own `package.module.function`.",
    )
    rate: float | None = setting(None, "The share of the tokens that become targets.", _RATES)
    final_rate: float | None = setting(
        None, "The rate at the last step, which is reached in a straight line.", _RATES
    )
    start_probability: float | None = setting(
        None, "For a walk, the chance of opening a span, instead of a rate.", _RATES
    )
    rate_of: Literal["tokens", "units"] = setting("tokens", "What a budget counts.")
    rounding: Literal["nearest", "up", "stochastic"] = setting(
        "nearest", "How a budget is rounded. `nearest` gives at least one target."
    )
    max_targets: int | None = setting(None, "The most targets in a budget.", COUNT)
    span_weights: list[float] = setting([1.0], "The odds of spans of 1, 2, 3, ... units.", REAL)
    gap: int = setting(0, "The units left alone after each span.", Range(0, _LONGEST_SPAN))
    short_text_rules: bool = setting(
        False, "Allow no span of 3 in a text of under 7 tokens, and none of 2 under 4."
    )
    corruption_per: Literal["token", "unit", "span"] = setting(
        "token", "What gets one draw of how it is shown."
    )
    mask_share: float = setting(0.8, "The share of the targets shown as `[MASK]`.", SHARE)
    similar_share: float = setting(0.0, "The share shown as a similar word.", SHARE)
    random_share: float = setting(
        0.1, "The share shown as something random. The rest are shown unchanged.", SHARE
    )
    random_from: Literal["vocabulary", "frequency", "words"] = setting(
        "vocabulary", "Draw tokens uniformly, draw them by frequency, or draw whole words."
    )
    copies: int | None = setting(None, "The static masks that the epochs cycle through.", COUNT)
    dictionary: str | None = setting(
        None, "A file of words for the Chinese segmenter.", role=Role.LOCATION
    )
    lexicon: str | None = setting(
        None, "A file of phrases, entities or collocations.", role=Role.LOCATION
    )
    annotations: str | None = setting(None, "The field of each record that lists its spans.")
    tagger: str | None = setting(None, "A token classifier that marks entities or phrases.")
    synonyms: str | None = setting(None, "A file of similar words.", role=Role.LOCATION)
    embeddings: str | None = setting(None, "A model whose embeddings give similar words.")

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
        """Whether `selection` names a user's function, as `package.module.function`."""
        parts = str(self.selection).split(".")
        return len(parts) > 1 and all(map(str.isidentifier, parts))

    @property
    def stages(self) -> list[str]:
        return self.unit if isinstance(self.unit, list) else [self.unit]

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
        """Return the strategy in force at `progress`, which goes from 0 to 1 over a run."""
        if not self.scheduled:
            return self
        progress, stages, rate = min(max(progress, 0.0), 1.0), self.stages, self.rate
        if rate is not None and self.final_rate is not None:
            low, high = sorted((rate, self.final_rate))
            rate = min(max(rate + (self.final_rate - rate) * progress, low), high)
        unit = stages[min(int(progress * len(stages)), len(stages) - 1)]
        return replace(self, unit=unit, rate=rate, final_rate=None)

    def kind_from(self, source: str) -> str | None:
        """Return the kind of unit that a lexicon, annotations or a tagger would give."""
        kinds = ("phrase", "collocation", "entity") if source == "lexicon" else ("entity", "phrase")
        return next((kind for kind in kinds if kind in self.unit_kinds), None)

    def uses(self, source: str) -> bool:
        if source in ("synonyms", "embeddings"):
            return self.similar_share > 0
        return bool(self.unit_kinds if source == "dictionary" else self.kind_from(source))

    @property
    def mines_text(self) -> bool:
        """Whether its units or its replacements come from the corpus's own statistics."""
        named = {
            self.kind_from(source)
            for source in ("lexicon", "annotations", "tagger")
            if getattr(self, source)
        }
        return bool(
            {"phrase", "collocation"} & (set(self.unit_kinds) - named)
            or (self.similar_share and not self.synonyms)
            or self.random_from != "vocabulary"
        )

    def unused(self) -> dict[str, str]:
        return {
            f"masking.{source}": f"it needs {needs}"
            for source, needs in _SOURCE_NEEDS.items()
            if not self.uses(source)
        }

    def _check_choices(self) -> None:
        for unit in self.stages or ["[]"]:
            require_choice("masking.unit", unit, tuple(UNIT_KINDS))
        require(
            self.has_own_rule or self.selection in tuple(SAMPLERS),
            f"masking.selection is {self.selection!r}; choose from {', '.join(SAMPLERS)}, or name "
            "a function of your own as package.module.function.",
        )

    def _check_spans(self) -> None:
        require(
            any(self.span_weights),
            f"masking.span_weights is {self.span_weights}; give the odds of spans of 1, 2, 3, ... "
            "units, none negative and at least one positive.",
        )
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
            require(self.final_rate is None, "masking.final_rate needs a masking.rate to start at.")
        highest = self.mean_span / (self.mean_span + self.gap)
        for name, rate in (("rate", self.rate), ("final_rate", self.final_rate)):
            require(
                rate is None or rate <= highest,
                f"masking.{name} is {rate}; it must be above 0 and at most {highest:.3g}"
                + (f" with these spans and masking.gap={self.gap}." if self.gap else "."),
            )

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
            sum(shares) <= 1 + 1e-9,
            "masking.mask_share ({}), masking.similar_share ({}) and masking.random_share ({}) "
            "must add up to at most 1; the remaining targets are shown "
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
