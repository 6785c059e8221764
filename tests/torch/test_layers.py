"""The engine's fusions fire on PyTorch's spellings, and the ops without samples are right."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.torch.common import assert_same, check, compiled, watching


def steps(seen):
    """The steps of one call, without those that only move elements or count."""
    glue = (
        "Layout",
        "Integer",
        "Cast",
        "Weights",
        "Region",
        "Slice",
        "Shape",
        "Pack",
        "pack",
        "Squeeze",
    )
    names = {op.removeprefix("_Zentf"): count for op, count in seen.calls.items()}
    return {op: count for op, count in names.items() if not op.endswith((*glue, "Constant"))}


def settled(function, *args, **options):
    """Check a second call, in which nothing is derived from weights."""
    fast = compiled(function, **options)
    fast(*args)
    return check(function, *args, fast=fast)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_residual_block_is_its_convolutions(dynamic):
    first, second = (nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)) for _ in "12")
    first.eval(), second.eval()
    x = torch.randn(2, 8, 9, 10).contiguous(memory_format=torch.channels_last)
    seen = settled(lambda x: (second(first(x).relu()) + x).relu(), x, dynamic=dynamic)
    assert steps(seen) == {"Conv": 2} and not seen.calls["_ZentfLayout"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mask", ["none", "causal", "bool", "float"])
def test_attention_is_one_step(mask, dynamic):
    def attend(q, k, v, allowed):
        masks = {"bool": allowed, "float": allowed.float().log()}
        return functional.scaled_dot_product_attention(
            q, k, v, masks.get(mask), is_causal=mask == "causal", enable_gqa=True
        )

    q, k, v = (torch.randn(2, heads, 40, 16) for heads in (6, 3, 3))
    allowed = torch.rand(2, 1, 40, 40) < 0.5
    allowed[0, 0, 5] = False  # PyTorch gives zeros for such a row.
    for each in (q, k, v):
        torch._dynamo.mark_static(each, (1, 3))
    seen = check(attend, q, k, v, allowed, dynamic=dynamic)
    assert seen.calls["_ZentfAttention"] == 1 and not seen.calls["_ZentfSoftmax"]


def test_a_plain_softmax_of_a_masked_row_stays_nan():
    def attend(q, k, v, mask):
        return (q @ k.mT + mask).softmax(-1) @ v

    mask = torch.zeros(5, 5).index_fill(0, torch.tensor([2]), -math.inf)
    assert check(attend, *torch.randn(3, 2, 5, 8), mask).calls["_ZentfAttention"] == 1


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("masks", [(), ("src_mask",), ("padding",), ("src_mask", "padding")])
def test_transformer_encoder_layer(norm_first, masks):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(32, 4, 64, 0, activation, 1e-5, True, norm_first).eval()
    causal = nn.Transformer.generate_square_subsequent_mask(7) if "src_mask" in masks else None
    lengths = torch.tensor([[7], [3], [5]])
    padding = (torch.arange(7) < lengths).float().log() if "padding" in masks else None
    assert check(layer, torch.randn(3, 7, 32), causal, padding).calls["_ZentfAttention"] == 1


def test_multihead_attention():
    layer = nn.MultiheadAttention(32, 4, batch_first=True).eval()
    seen = check(lambda x: layer(x, x, x, need_weights=False)[0], torch.randn(3, 7, 32))
    assert seen.calls["_ZentfAttention"] == 1


def test_a_layers_epsilon_stays_a_constant_among_open_sizes():
    class Norm(nn.Module):
        def __init__(self):
            super().__init__()
            self.epsilon = 1e-6

        def forward(self, x):
            return x * (x.pow(2).mean(-1, True) + self.epsilon).rsqrt()

    norm, x = Norm(), torch.randn(3, 32) / 1000
    fast = compiled(norm, dynamic=True)
    for norm.epsilon in (1e-6, 1e-5):
        assert steps(check(norm, x, fast=fast)) == {"Norm": 1}


def test_rms_norm_and_swiglu():
    norm, gate, up = nn.RMSNorm(32), nn.Linear(32, 64, bias=False), nn.Linear(32, 64, bias=False)
    seen = settled(lambda x: functional.silu(gate(y := norm(x))) * up(y), torch.randn(2, 5, 32))
    assert steps(seen) == {"Norm": 1, "GatedMatMul": 1}


def test_weight_norm_is_computed_once():
    conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 8, 3))
    assert steps(settled(conv, torch.randn(2, 8, 20))) == {"Conv": 1}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("options", "is_whole"),
    [
        ({"scale_factor": 2.0}, True),
        ({"scale_factor": (3, 1), "mode": "bilinear"}, True),
        ({"size": (5, 17), "mode": "bilinear", "align_corners": True}, True),
        ({"size": 11}, True),
        ({"scale_factor": 1.5, "mode": "bilinear"}, False),  # 7 * 1.5 is no size.
    ],
)
def test_interpolation(options, is_whole, dynamic):
    x = torch.randn(2, 8, 7, 9)
    layer = nn.Upsample(**options)
    fast = compiled(layer, dynamic=dynamic)
    with watching() as seen:
        assert_same(fast(x), layer(x))
    assert seen.calls["_ZentfResize"] == is_whole and not seen.notes


def test_a_global_average_of_channels_last_images_stays_in_the_region():
    layer = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 4, 1))
    x = torch.randn(2, 8, 5, 6).contiguous(memory_format=torch.channels_last)
    assert len(check(layer, x).regions) == 1
    left = ["as_strided.default", "add.Tensor"]
    check(lambda x: layer(x).as_strided((2, 3), (1, 2)) + 1, x, left=left)


def test_a_float_that_changes_between_calls():
    def function(x, factor):
        return x.detach().exp() * factor

    fast = compiled(function, dynamic=True)
    for factor in (0.5, 1.5):
        x = torch.randn(3, 4)
        assert_same(fast(x, factor), function(x, factor))


def test_bags_of_several_tables_are_one_step():
    tables = [nn.EmbeddingBag(50, 8, mode=mode) for mode in ("sum", "mean", "sum")]
    ids, offsets = torch.randint(50, (3, 20)), torch.tensor([0, 0, 3, 11, 20])

    def function(ids, offsets, weights):
        given = (None, None, weights)
        return torch.cat([x(i, offsets, w) for x, i, w in zip(tables, ids, given, strict=True)], 1)

    assert steps(settled(function, ids, offsets, torch.randn(20))) == {"Embedding": 1}


def test_padding_is_not_computed():
    layers = [nn.Linear(64, 64) for _ in range(3)]
    norm = nn.LayerNorm(64)

    def encode(x, mask):
        x = norm(x)
        q, k, v = (layer(x).unflatten(-1, (4, 16)).transpose(1, 2) for layer in layers)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        x = layers[0](norm(x + mixed.transpose(1, 2).flatten(2)))
        return (x * mask[..., None]).sum(1)

    mask = torch.arange(64) < torch.tensor([[64], [9], [20], [3]])
    assert check(encode, torch.randn(4, 64, 64), mask).calls["_ZentfPackRows"]


def test_a_batch_is_sharded():
    model = nn.Sequential(*(x for _ in range(4) for x in (nn.Conv2d(8, 8, 3), nn.ReLU())))
    x = torch.randn(16, 8, 24, 24)
    for dynamic in (False, True):
        seen = settled(model, x, dynamic=dynamic)
        assert (seen.calls["_ZentfConv"] > 4) == (torch.get_num_threads() > 1)
