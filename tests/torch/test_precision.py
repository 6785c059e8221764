"""Models in 16 bits, autocast, quantised models, and our own number formats."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torchao import quantization
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

import zentf
from tests.torch.common import assert_same, check, compiled, watching


def perceptron():
    return nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 256))


def error(ours, right):
    return float((ours.double() - right).norm() / right.norm())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_model_is_as_accurate_as_eager(dtype):
    model = nn.Sequential(nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.Flatten(), perceptron())
    model, x = model.eval().to(dtype), torch.randn(3, 4, 6, 6, dtype=dtype)
    fast = compiled(model)
    check(model, x, fast=fast)
    exact = copy.deepcopy(model).double()(x.double())
    assert error(fast(x), exact) < 1.2 * error(model(x), exact)


def test_autocast_keeps_its_casts_of_the_weights():
    model, x = perceptron(), torch.randn(5, 256)
    fast = compiled(model)
    for _ in range(2):
        with torch.autocast("cpu"):
            fast(x)
            seen = check(model, x, fast=fast)
        assert seen.calls["_ZentfCast"] == 1  # Of the result.
        model[0].weight.data.neg_()


def test_roundings_that_the_model_asks_for_are_made():
    def function(x, positions):
        narrow = x.bfloat16()
        return x - narrow.float(), (narrow * 3).floor(), narrow == 0.1, positions.bfloat16().float()

    x = torch.cat([torch.randn(500) * 100, torch.tensor([0.1])])
    check(function, x, torch.arange(1000), tolerance=1e-30)


CONFIGS = {
    "int8": quantization.Int8WeightOnlyConfig(),
    "int4": quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32)),
    "packed_int4": PrototypeInt4WeightOnlyConfig(group_size=32),
    "dynamic_int8": quantization.Int8DynamicActivationInt8WeightConfig(),
}


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchaos_models_run_on_their_codes(name, dtype):
    layer = nn.Sequential(nn.Linear(256, 512)).to(dtype)
    quantization.quantize_(layer, CONFIGS[name])
    fast = compiled(layer)
    assert (
        check(layer, torch.randn(2, 20, 256, dtype=dtype), fast=fast).calls["_ZentfPackCodes"] == 1
    )
    x = torch.randn(1, 256, dtype=dtype)
    check(layer, x, fast=fast)
    fast(x)
    assert not check(layer, x, fast=fast).calls["_ZentfPackCodes"]
    layer[0].weight.qdata.data[:5].zero_()
    check(layer, x, fast=fast)


def shifted_product(a, b, shift=128, correction=128, alpha=1, summed=None):
    """With the defaults, this is how torchao writes `a @ b` on a CPU with VNNI."""
    unsigned = (a.to(torch.int32) + shift).to(torch.uint8)
    sums = (b if summed is None else summed).sum(dim=0, keepdim=True, dtype=torch.int32)
    return torch.sub(torch._int_mm(unsigned, b), sums * correction, alpha=alpha).float()


def random_bytes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_product_shifted_to_unsigned_bytes_is_ours(dynamic):
    a, b = random_bytes(20, 64), random_bytes(64, 48)
    a[0], a[1] = -128, 127
    fast = torch.compile(lambda a, b: shifted_product(a, b), backend="zentf", dynamic=dynamic)
    check(shifted_product, a, b, fast=fast)
    assert fast(a, b).equal((a.long() @ b.long()).float())


@pytest.mark.parametrize("miss", ["shift", "correction", "alpha", "summed", "unsigned"])
def test_a_product_that_is_shifted_otherwise_stays(miss):
    a, b = random_bytes(20, 64), random_bytes(64, 48)
    a = a.view(torch.uint8) if miss == "unsigned" else a
    others = {"shift": 127, "correction": 127, "alpha": 2, "summed": random_bytes(64, 48)}
    options = {name: value for name, value in others.items() if name == miss}
    with watching() as seen:
        actual = compiled(shifted_product)(a, b, **options)
    assert actual.equal(shifted_product(a, b, **options))
    assert "aten._int_mm.default" in seen.left


@pytest.mark.parametrize("granularity", [quantization.PerGroup(32), quantization.PerAxis(0)])
def test_torchaos_tables_are_not_dequantised(granularity):
    table = nn.Sequential(nn.Embedding(100, 64))
    config = quantization.IntxWeightOnlyConfig(torch.int4, granularity)
    quantization.quantize_(table, config, lambda module, _: isinstance(module, nn.Embedding))
    seen = check(table, torch.randint(100, (3, 5)))
    assert seen.calls["_ZentfEmbedding"] == 1 and not seen.calls["_ZentfElementwise"]


@pytest.mark.parametrize("bits", ["byte", "4bit"])
@pytest.mark.parametrize("weighted", [False, True])
def test_bags_from_rowwise_tables(bits, weighted):
    rows = torch.randn(40, 38)
    rows[7] = 3  # Its scale is 0, or nearly.
    table = getattr(torch.ops.quantized, f"embedding_bag_{bits}_prepack")(rows)
    pool = getattr(torch.ops.quantized, f"embedding_bag_{bits}_rowwise_offsets")
    weights = torch.randn(40) if weighted else None

    has_end = weighted and bits == "byte"  # PyTorch cannot trace that for 4 bits.

    def function(ids, offsets):
        return pool(table, ids, offsets, per_sample_weights=weights, include_last_offset=has_end)

    seen = check(function, torch.randperm(40), torch.tensor([0, 1, 1, 17, 40]))
    assert seen.calls["_ZentfEmbedding"] == 1


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({"weights": "bf16"}, 1e-4, 5e-3),
        ({"weights": "int8"}, 1e-3, 2e-2),
        ({"weights": "int4"}, 2e-2, 0.2),
        ({"activations": "int8"}, 1e-3, 3e-2),
    ],
)
def test_our_own_formats(options, least, most):
    model, x = perceptron(), torch.randn(2, 256)
    assert least < error(compiled(model, options=options)(x), model(x)) < most
    assert error(compiled(model)(x), model(x)) < 1e-6


class Residual(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 3, 2)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(64, 128, 1), nn.ReLU(), nn.Conv2d(128, 64, 1)) for _ in range(2)
        )
        self.breaks = breaks

    def forward(self, x):
        x = self.stem(x).relu()
        x = (x + self.blocks[0](x)).relu()
        if self.breaks:
            torch._dynamo.graph_break()
        return (x + self.blocks[1](x)).relu().mean((2, 3))


def calibrated(model, examples):
    return compiled(model, options={"activations": "int8", "calibration": examples})


@pytest.fixture(scope="module")
def faster_bytes():
    """Elsewhere a calibration has no effect."""
    layer, x = nn.Conv2d(256, 256, 1).requires_grad_(False), torch.randn(1, 256, 8, 8)
    if error(compiled(layer, options={"activations": "int8"})(x), layer(x)) < 1e-5:
        pytest.skip("this CPU multiplies floats as fast as bytes")


def runs_on_bytes(fast, model, x):
    fast(x)
    with watching() as seen:
        assert 1e-5 < error(fast(x), model(x)) < 0.03
    assert not seen.notes
    return bool(seen.calls["_ZentfQuantise"])


@pytest.mark.parametrize("breaks", [False, True])
def test_calibration_serves_other_sizes_and_all_graphs(breaks, faster_bytes):
    model = Residual(breaks)
    fast = calibrated(model, iter(torch.randn(12, 1, 3, 32, 32)))
    for shape in ((1, 3, 32, 32), (4, 3, 40, 28)):
        assert runs_on_bytes(fast, model, torch.randn(shape))


def test_each_model_has_its_own_ranges(faster_bytes):
    examples, x = list(torch.randn(12, 1, 3, 32, 32)), torch.randn(1, 3, 32, 32)
    for gain, own in ((1, examples), (50, examples), (0.02, list(torch.randn(12, 1, 3, 32, 32)))):
        model = Residual()
        model.stem.weight.mul_(gain)
        assert runs_on_bytes(calibrated(model, own), model, x)


def test_ranges_go_when_the_weights_change(faster_bytes):
    model, x = Residual(), torch.randn(1, 3, 32, 32)
    fast = zentf.compile(model, activations="int8", calibration=list(torch.randn(12, 1, 3, 32, 32)))
    fast(x)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.stem.weight.data.mul_(1)
        assert runs_on_bytes(fast, model, x)
    model.stem.weight.data.mul_(50)
    with pytest.warns(UserWarning, match="weights have changed since the calibration"):
        assert error(fast(x), model(x)) < 0.03


def test_a_nan_in_a_calibrated_model_is_kept():
    model, x = Residual(), torch.randn(2, 3, 32, 32)
    x[0, 0, 0, 0] = torch.nan
    result = calibrated(model, list(torch.randn(4, 1, 3, 32, 32)))(x)
    assert_same(result, model(x), tolerance=0.03)


@pytest.mark.parametrize(
    ("examples", "kind", "message"),
    [
        (torch.zeros(2, 3, 32, 32), TypeError, "a list of example calls, not a Tensor"),
        ([], ValueError, "no example calls"),
        ([torch.zeros(1, 5, 32, 32)], ValueError, r"calibration\[0\] is no call of the model"),
        ([torch.full((1, 3, 32, 32), torch.nan)], ValueError, "brings NaN"),
    ],
)
def test_bad_examples_are_named(examples, kind, message):
    with pytest.raises(kind, match=message):
        zentf.compile(Residual(), activations="int8", calibration=examples)(
            torch.ones(1, 3, 32, 32)
        )
    with pytest.raises(ValueError, match="calibration is for activations='int8'"):
        zentf.compile(Residual(), calibration=examples)


@pytest.mark.parametrize(
    "options",
    [{"weights": x} for x in ("bf16", "int8", "int4")]
    + [{"activations": x} for x in ("bf16", "int16", "int8")],
    ids=str,
)
def test_scales_survive_denormals(options):
    """TensorFlow flushes those, so only PyTorch brings them to the quantisers."""
    conv, dense = nn.Conv2d(64, 64, 3, bias=False), nn.Linear(64 * 36, 256, bias=False)
    for layer in (conv, dense):
        layer.weight[:3].flatten(1).mul_(torch.tensor([[1e-36], [1e-39], [1e-43]]))
    model = nn.Sequential(conv, nn.Flatten(), dense)
    sizes = torch.tensor([1, 1, 1e-36, 1e-38, 1e-41, 1e-44])
    x = torch.randn(6, 64, 8, 8) * sizes.view(6, 1, 1, 1)
    ours = compiled(model, options=options)(x)
    assert error(ours, model(x)) < 0.2
    assert ours[2:].abs().max() < 1e-30 and ours[:, :3].abs().max() < 1e-30
