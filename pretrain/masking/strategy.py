"""The settings that make up a masking strategy. Each file in `conf/masking/` is one of these."""

import math
from dataclasses import dataclass, field

from pretrain.errors import require, require_choice


@dataclass
class Strategy:
    selection: str = "budget"
    rate: float | None = None
    start_probability: float | None = None
    span_weights: list[float] = field(default_factory=lambda: [1.0])
    gap: int = 0
    short_text_rules: bool = False
    mask_share: float = 0.8
    random_share: float = 0.1

    def __post_init__(self) -> None:
        require_choice("masking.selection", self.selection, ("walk", "budget"))
        self._check_spans()
        self._check_rate()
        require(
            min(self.mask_share, self.random_share) >= 0
            and self.mask_share + self.random_share <= 1 + 1e-9,
            f"masking.mask_share ({self.mask_share}) and masking.random_share "
            f"({self.random_share}) must be at least 0 and add up to at most 1; "
            "the remaining targets are shown unchanged.",
        )

    @property
    def span_odds(self) -> tuple[float, ...]:
        """The chance of a span of 1, 2, 3, ... tokens."""
        total = sum(self.span_weights)
        return tuple(weight / total for weight in self.span_weights)

    @property
    def mean_span(self) -> float:
        return sum(length * odds for length, odds in enumerate(self.span_odds, start=1))

    def _check_spans(self) -> None:
        require(
            all(0 <= weight < math.inf for weight in self.span_weights) and any(self.span_weights),
            f"masking.span_weights is {self.span_weights}; give the odds of spans of 1, 2, 3, ... "
            "tokens, none negative and at least one positive.",
        )
        require(self.gap >= 0, f"masking.gap is {self.gap}; it must be at least 0.")
        require(
            self.selection == "walk"
            or (len(self.span_weights) == 1 and not self.gap and not self.short_text_rules),
            "masking.span_weights, masking.gap and masking.short_text_rules need "
            "masking.selection=walk.",
        )

    def _check_rate(self) -> None:
        require(
            (self.rate is None) != (self.start_probability is None),
            "Set exactly one of masking.rate (the share of tokens masked) and "
            "masking.start_probability (the chance of opening a span), and the other to null. "
            "For the ngram recipe at a chosen rate: masking=ngram_15 masking.rate=0.3.",
        )
        if self.start_probability is not None:
            require(
                self.selection == "walk",
                "masking.start_probability needs masking.selection=walk; a budget takes "
                "masking.rate.",
            )
            require(
                0 < self.start_probability <= 1,
                f"masking.start_probability is {self.start_probability}; it must be above 0 and "
                "at most 1.",
            )
        if self.rate is not None:
            highest = self.mean_span / (self.mean_span + self.gap)
            require(
                0 < self.rate <= highest,
                f"masking.rate is {self.rate}; with these spans and masking.gap={self.gap} it must "
                f"be above 0 and at most {highest:.3g}.",
            )
