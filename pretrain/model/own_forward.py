"""Training a masked language model of any family through its own `forward`.

Its attention may not take our attention mask, so each document of a packed row becomes a row.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pretrain.arrays import Batch
from pretrain.errors import UserError, explain_fault, require
from pretrain.model.attention import Kernels
from pretrain.model.inference import Batching

_SHORTEST_IN_A_GROUP = 0.7  # of the longest, which bounds the padding
_PROBE_LENGTHS = 12, 21


class OwnForward:
    def __init__(self, hf_model: Any, with_states: bool) -> None:
        # `with_states` is true if a loss reads the final states, and not only the logits.
        self._hf_model, self._with_states = hf_model, with_states
        can_pad = not sees_padding(hf_model, whatever_it_is=True)
        self._batching = Batching(shortest_share=_SHORTEST_IN_A_GROUP if can_pad else 1)

    def use(self, kernels: Kernels) -> None:
        family = self._hf_model.config.model_type
        require(
            not (kernels.compile or kernels.by_document),
            f"train.compile and train.attention=varlen are not available for {family}.",
        )
        if kernels.recompute:
            require(
                self._hf_model.supports_gradient_checkpointing,
                f"{family} has no gradient checkpointing. Lower train.micro_batch_size instead.",
            )
            self._hf_model.gradient_checkpointing_enable({"use_reentrant": False})

    def __call__(self, batch: Batch, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the logits at the `targets` among the outputs, and the states at all outputs."""
        outputs, flat = batch["outputs"], batch["input_ids"].flatten()
        is_output = torch.zeros_like(flat, dtype=torch.bool).index_fill(0, outputs, True)
        is_target = torch.zeros_like(is_output).index_fill(0, outputs[targets], True)
        logits, states, of_logits, of_states = [], [], [], []
        for places, real in self._groups(batch):
            inputs = {"input_ids": flat[places].masked_fill(~real, pad_id_of(self._hf_model))}
            if "token_type_ids" in batch:
                inputs["token_type_ids"] = batch["token_type_ids"].flatten()[places] * real
            chosen, read = is_target[places] & real, is_output[places] & real
            found, output = logits_at(
                self._hf_model,
                chosen,
                attention_mask=real.long(),
                output_hidden_states=self._with_states,
                **inputs,
            )
            logits.append(found)
            of_logits.append(places[chosen])
            if self._with_states:
                states.append(output.hidden_states[-1][read])
                of_states.append(places[read])
        in_order = torch.cat(logits)[torch.cat(of_logits).argsort()]
        return in_order, torch.cat(states)[torch.cat(of_states).argsort()] if states else None

    def _groups(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield documents of like length, as each position's place and whether it is real."""
        rows, length = batch["input_ids"].shape
        starts = list(range(0, rows * length + 1, length))
        spans = list(pairwise(starts))
        if "document_starts" in batch:
            owners = batch["document_ids"].flatten().tolist()
            starts = batch["document_starts"].tolist()
            spans = [(start, stop) for start, stop in pairwise(starts) if owners[start] >= 0]
        for numbers in self._batching.groups([stop - start for start, stop in spans]):
            longest = spans[numbers[0]][1] - spans[numbers[0]][0]
            group = torch.tensor([spans[number] for number in numbers]).to(
                batch["input_ids"].device
            )
            places = group[:, :1] + torch.arange(longest, device=group.device)
            yield places.minimum(group[:, 1:] - 1), places < group[:, 1:]


def logits_at(model: Any, targets: Tensor, **inputs: Any) -> tuple[Tensor, Any]:
    """Return the logits at the targets, as [targets, vocabulary], and the model's output.

    The decoder is handed the targets alone, where the model calls it as a module.
    """
    handed = False

    def only_targets(_: nn.Module, given: tuple[Tensor, ...]) -> Tensor | None:
        nonlocal handed
        handed = given[0].shape[:2] == targets.shape and given[0].is_floating_point()
        return given[0][targets][None] if handed else None

    decoder = model.get_output_embeddings()
    is_linear = isinstance(decoder, nn.Linear)
    with decoder.register_forward_pre_hook(only_targets) if is_linear else nullcontext():
        output = model(**inputs, return_dict=True)
    return output.logits[0] if handed else output.logits[:, : targets.shape[1]][targets], output


def pad_id_of(model: Any) -> int:
    return int(getattr(model.config, "pad_token_id", None) or 0)


def sees_padding(model: Any, whatever_it_is: bool = False) -> bool:
    """Whether padding changes a text's logits, as it does under a convolution or in FNet.

    `whatever_it_is` for a model whose embedding of padding may be zero now, and will be trained.
    """
    short, long = _PROBE_LENGTHS
    alone, padded = (
        _probe(model, length, whatever_it_is).logits[0].float() for length in (short, long)
    )
    alone, padded = (each[:short] if each.ndim > 1 else each for each in (alone, padded))
    return not torch.allclose(alone, padded, rtol=0, atol=2e-5 * float(alone.abs().max()))


def has_final_states(model: Any) -> bool:
    """Whether it gives a state of `hidden_size` for each position, for another head to read."""
    length = _PROBE_LENGTHS[0]
    states = getattr(_probe(model, length, output_hidden_states=True), "hidden_states", None) or ()
    shape = (1, length, getattr(model.config, "hidden_size", None))
    return any(last.shape == shape for last in states[-1:])


@torch.no_grad()
def _probe(model: Any, length: int, odd_padding: bool = False, **options: Any) -> Any:
    """Return its output for one made-up text, padded to the length."""
    config, short, training = model.config, _PROBE_LENGTHS[0], model.training
    size = config.get_text_config().vocab_size
    padding = size // 3 if odd_padding else pad_id_of(model)
    ids = torch.full((1, length), padding, device=model.device)
    ids[0, :short] = size // 2 + torch.arange(short) % max(1, size // 4)
    if isinstance(closing := getattr(config, "eos_token_id", None), int) and closing < size:
        ids[0, short - 1] = closing  # where an encoder-decoder classifies
    real = (torch.arange(length, device=model.device) < short).long()[None]
    try:
        return model.eval()(input_ids=ids, attention_mask=real, return_dict=True, **options)
    except Exception as error:  # each family that needs more than a text says so in its own way
        if explain_fault(error):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"This {config.model_type} model cannot run on text alone: {reason}"
        ) from error
    finally:
        model.train(training)
