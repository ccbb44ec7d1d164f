import pytest
import torch

from tests.model.support import LOG_PRIOR, stock_model


@pytest.mark.parametrize(
    ("layers", "width", "heads", "length"),
    [
        (2, 128, 2, 16),
        (2, 128, 2, 128),
        (2, 128, 2, 512),
        (4, 256, 4, 128),
        (4, 512, 8, 256),
        (12, 768, 12, 128),
    ],
)
@pytest.mark.slow
def test_every_head_starts_by_looking_at_its_neighbour(layers, width, heads, length):
    model = stock_model(length, layers=layers, width=width, heads=heads)
    model.set_attn_implementation("eager")
    ids = torch.randint(5, 200, (1, length), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        attentions = model(ids, output_attentions=True).attentions

    for depth, weights in enumerate(attentions[:2]):
        for head in range(heads):
            offset = (1 + (depth + head // 2) % 2) * (-1) ** head
            assert weights[0, head].diagonal(offset).mean() > 0.5, (depth, head)


def test_the_output_starts_at_the_token_frequencies():
    assert stock_model().cls.predictions.decoder.bias.tolist() == pytest.approx(LOG_PRIOR, abs=1e-5)


def test_the_seed_decides_the_weights():
    first, again, other = (
        stock_model(seed=seed).get_input_embeddings().weight for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
