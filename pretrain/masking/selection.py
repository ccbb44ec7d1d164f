"""The table of samplers: the rules that choose a document's targets, by `masking.selection`."""

from typing import NamedTuple


class Sampler(NamedTuple):
    function: str  # from `Documents` and a `Strategy` to a flag for each token
    has_budget: bool = True  # or else it draws for each unit, so that the count varies
    cuts_units: bool = False  # it counts tokens, and can stop inside a unit
    one_run: bool = False  # of tokens, whose length follows from the rate
    spans_of: str = "{units}"  # in the masking report


SAMPLERS = {
    "walk": Sampler("pretrain.masking.walk:select_by_walk", has_budget=False),
    "budget": Sampler("pretrain.masking.budget:select_by_budget"),
    "cover": Sampler("pretrain.masking.budget:select_by_cover", cuts_units=True),
    "sweep": Sampler(
        "pretrain.masking.budget:select_by_sweep",
        cuts_units=True,
        spans_of="tokens from the starts of {units}",
    ),
    "fragment": Sampler("pretrain.masking.budget:select_fragment", cuts_units=True, one_run=True),
}
