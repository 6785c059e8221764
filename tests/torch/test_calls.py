"""Sizes, strides, writes to arguments, errors, and what stays with PyTorch."""

import contextlib
import copy
import math
import platform

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional

import zentf
from tests.torch.common import assert_same, check, compiled, watching


def test_one_graph_serves_all_sizes():
    conv, dense = nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.Linear(8, 5)

    def function(x):
        tokens = functional.max_pool2d(conv(x), 3, 2, 1).flatten(2).transpose(1, 2)
        positions = torch.arange(tokens.shape[1])[:, None] / tokens.shape[1]
        return dense(tokens + positions)[:, 1:-1].softmax(1)

    fast = compiled(function, dynamic=True)
    shapes = [(2, 3, 16, 20), (5, 3, 31, 17), (3, 3, 40, 40)]
    assert (
        len({x for s in shapes for x in check(function, torch.randn(s), fast=fast).programs}) == 1
    )


def test_an_integer_argument_may_change():
    def function(x, start, shift):
        return x[:, start : start + 3].sin() * shift + torch.arange(shift, shift + 3)

    fast = compiled(function)
    for start, shift in [(0, 4), (2, 5), (3, -7), (-5, 9), (-6, -2)]:
        check(function, torch.randn(2, 8), start, shift, fast=fast)


def _write_every_other(x, start):
    y = x * 1
    y[start::2] = 7
    return y


@pytest.mark.parametrize("step", [1, 2])
def test_a_slice_may_begin_before_the_start(step):
    def function(x, start):
        return (
            x[-8::step].sum(),
            x[-8:-4:step] * 1,
            x[start::step] * 1,
            _write_every_other(x, start),
        )

    fast = compiled(function, dynamic=True)
    for size, start in [(12, -3), (10, -9), (5, -4), (6, -9), (7, 20)]:
        x = torch.arange(float(size))
        assert_same(fast(x, start), function(x, start))


def test_a_size_that_the_trace_hides():
    dense, x = nn.Linear(4, 6), torch.randn(5, 4)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    fast = compiled(dense)
    for given in (x, torch.randn(1, 4), torch.randn(9, 4)):
        with watching() as seen:
            assert_same(fast(given), dense(given))
        assert seen.taken["aten.addmm.default"] and not seen.notes


def test_a_number_that_is_read_from_a_buffer():
    class Scale(nn.Module):
        def forward(self, x):
            return x * self.factor.item()

    model, x = Scale(), torch.randn(3)
    model.factor = nn.Buffer(torch.tensor(0.5))
    assert_same(compiled(model, fullgraph=True)(x), x * 0.5)


def test_a_tensor_without_memory_is_not_read():
    zeros = torch._efficientzerotensor(3)
    with contextlib.suppress(RuntimeError), watching() as seen:  # Whatever PyTorch makes of it.
        assert compiled(lambda x: x + 1)(zeros).tolist() == [1] * 3
    assert seen.regions


COUNTS = {
    "tenths": lambda: (torch.arange(0, 100, 0.1) * 10).long(),
    "quarters": lambda: torch.arange(-3.5, 1e3, 0.25),
    "bfloat16": lambda: torch.arange(2048, dtype=torch.bfloat16).float(),
    "promoted": lambda: (torch.arange(2048) * torch.full((1,), 3, dtype=torch.bfloat16)).float(),
    "long_sum": lambda: torch.full((3_000_000,), 7).cumsum(0, dtype=torch.float32),
    "long_count": lambda: (torch.arange(9000) % 3 == 0).cumsum(0, dtype=torch.float32),
}


@pytest.mark.parametrize("function", COUNTS.values(), ids=COUNTS)
def test_counts_are_exactly_eagers(function):
    assert compiled(function)().equal(function())


LAYOUTS = {
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(0, 3).contiguous().transpose(0, 3),
    "gaps": lambda x: x.repeat_interleave(2, 3)[..., ::2],
    "offset": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    "repeats": lambda x: x[:1, :, :1].expand(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_inputs_have_any_strides_and_outputs_have_eagers(layout):
    conv = nn.Conv2d(4, 6, 3)

    def function(x):
        y = conv(x)
        return y, y.relu().permute(0, 2, 3, 1), y[:, 2, ::2], x * 2, functional.avg_pool2d(x, 2)

    check(function, layout(torch.randn(2, 4, 8, 6)))


def test_outputs_alias_as_eagers_do():
    def function(x):
        y = x.exp()
        return y, y[0], x.t(), x.clone(), y.clone()

    x = torch.randn(3, 4)
    y, row, view, x_copy, y_copy = compiled(function)(x)
    assert row.data_ptr() == y.data_ptr() and view.data_ptr() == x.data_ptr()
    assert x_copy.data_ptr() != x.data_ptr() and y_copy.data_ptr() != y.data_ptr()
    assert y_copy.resize_(100).shape == (100,)


def _write_slice(x, y):
    x[:, 1:3] = y[:, :2].exp()
    return x.sum(0)


def _swap(x, y):
    old = x.clone()
    x.copy_(y * 2)
    y.copy_(old + 1)
    return old


def _read_after_pytorchs_op(x, y):
    old = x.clone()
    x.add_(y @ y.t() @ y)
    return x.sort().values @ old.t()


@pytest.mark.parametrize("function", [_write_slice, _swap, _read_after_pytorchs_op])
@pytest.mark.parametrize("transposed", [False, True])
def test_writes_to_arguments(function, transposed):
    given = [torch.randn(4, 4).t() if transposed else torch.randn(4, 4) for _ in range(2)]
    twins, fast = copy.deepcopy(given), compiled(function)
    for _ in range(2):
        with watching() as seen:
            assert_same((fast(*given), given), (function(*twins), twins))
        assert seen.regions and not seen.notes


def test_a_write_does_not_reach_a_lazy_clone():
    x = torch.zeros(4)
    clone = torch._lazy_clone(x)
    compiled(lambda x: x.add_(1).sum())(x)
    assert x.tolist() == [1] * 4 and clone.tolist() == [0] * 4


TABLE = torch.randn(10, 4)
BAD_CALLS = {
    "embedding": (lambda i: functional.embedding(i, TABLE), [1, 10]),
    "negative_id": (lambda i: functional.embedding(i, TABLE), [-1, 2]),
    "subscript": (lambda i: TABLE[i], [-11, 0]),
    "two_subscripts": (lambda i: TABLE[i, i], [1, 4]),
    "gather": (lambda i: TABLE.gather(1, i[None]), [1, 4]),
    "index_copy": (lambda i: TABLE.index_copy(0, i, TABLE[:2]), [1, 10]),
    "bag": (lambda i: functional.embedding_bag(i, TABLE, torch.tensor([0])), [1, 10]),
    "offsets": (lambda i: functional.embedding_bag(torch.arange(5), TABLE, i), [1, 2]),
    "division": (lambda i: 7 // i, [1, 0]),
}


@pytest.mark.parametrize(("function", "bad"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_errors_are_eagers(function, bad):
    with pytest.raises((IndexError, RuntimeError)) as eagers:
        function(torch.tensor(bad))
    fast = compiled(function)
    with pytest.raises(eagers.type) as ours:
        fast(torch.tensor(bad))
    assert type(ours.value) is eagers.type
    good = torch.tensor([1, 2] if bad == [1, 0] else [0, 2])
    check(function, good, fast=fast)


def _put(x, index, values):
    return x.index_put((index,), values)


IDS, NARROW = torch.arange(8).view(2, 4), torch.ones(4, dtype=torch.bfloat16)
ACTIVATIONS = "gelu silu mish softplus hardswish hardsigmoid elu leaky_relu glu"
# Tracing lets these pass, and only PyTorch's kernels object.
BAD_OPERANDS = {
    **{name: (getattr(functional, name), IDS) for name in ACTIVATIONS.split()},
    **{name: (getattr(torch, name), IDS > 2) for name in ("relu", "abs", "floor")},
    "log_softmax": (torch.log_softmax, IDS, 1),
    "short_mask": (_put, TABLE, torch.tensor([True]), torch.tensor(1.0)),
    "other_values": (_put, TABLE, torch.tensor([1, 2]), IDS),
    "layer_norm": (functional.layer_norm, TABLE, [4], NARROW),
    "group_norm": (functional.group_norm, TABLE, 2, NARROW),
    "batch_norm": (functional.batch_norm, TABLE, NARROW, NARROW),
    "bound": (torch.clamp, TABLE.half(), None, 1e5),
    "empty_source": (torch.index_select, torch.randn(3, 0), 0, torch.tensor([7])),
}


@pytest.mark.parametrize("call", BAD_OPERANDS.values(), ids=BAD_OPERANDS)
def test_operands_that_pytorch_refuses_are_refused(call):
    op, *operands = call
    with pytest.raises((IndexError, RuntimeError)) as eagers:
        op(*operands)
    with pytest.raises(Exception) as ours:
        compiled(lambda: op(*operands))()
    # Dynamo has a class of its own for what it finds while it traces.
    assert ours.type in (eagers.type, torch._dynamo.exc.TorchRuntimeError)
    assert "zentf" not in str(ours.value).splitlines()[0]


def test_a_call_that_fails_leaves_its_cache_alone():
    def step(cache, position, ids):
        return cache.index_copy_(0, position, TABLE[:1] + 1).sum() + TABLE[ids].sum()

    cache = torch.zeros(6, 4)
    with pytest.raises(IndexError):
        compiled(step)(cache, torch.tensor([2]), torch.tensor([10]))
    assert not cache.any()


def test_an_op_that_we_lack_splits_the_graph():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)

    def function(x):
        return second(first(x).sort().values) + first(x)

    seen = check(function, torch.randn(3, 8), left=["sort.default"])
    assert len(seen.regions) == 2


def test_little_work_between_pytorchs_ops_stays_there():
    with watching() as seen:
        compiled(lambda x: (x.sort().values + 1).cummax(0).values)(torch.randn(5))
    assert not seen.regions and seen.left["aten.add.Tensor"] == 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64, torch.int16])
def test_other_types_stay_with_pytorch(dtype):
    x = torch.arange(6).view(2, 3).to(dtype)
    with watching() as seen:
        assert compiled(lambda x: x @ x.t() + 1)(x).equal(x @ x.t() + 1)
    assert not seen.regions


def test_random_draws_keep_their_order():
    dense = nn.Linear(8, 8)

    def function(x):
        late, early = torch.rand(3, 8), torch.randn(3, 8)
        return dense(dense(x + early).sort().values) * late

    x, results = torch.randn(3, 8), []
    for each in (function, compiled(function)):
        torch.manual_seed(1)
        results.append(each(x))
    assert_same(*results)


@torch.library.custom_op("tests::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    "draw", [noise, lambda x: torch.cond(x.sum() > 0, torch.rand_like, torch.randn_like, (x,))]
)
def test_hidden_draws_keep_their_order(draw):
    def function(x):
        return draw(x), torch.rand(4, 4) @ x

    x, results = torch.ones(4, 4), []
    for each in (function, compiled(function)):
        torch.manual_seed(1)
        results.append(each(x))
    assert_same(*results)


def test_sizes_that_depend_on_the_data():
    dense = nn.Linear(4, 4)

    def function(x):
        y = dense(x)
        return dense(y[y[:, 0] > 0]).sum(0)

    fast = compiled(function, fullgraph=True)
    for _ in range(3):
        x = torch.randn(9, 4)
        with watching() as seen:
            assert_same(fast(x), function(x))
        assert seen.regions and not seen.notes


def test_training_stays_with_pytorch():
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
    x, gradients = torch.randn(3, 4), []
    with torch.enable_grad(), watching() as seen:
        for each in (model, compiled(model)):
            torch.manual_seed(0)
            gradients.append(torch.autograd.grad(each(x).sum(), list(model.parameters())))
    assert all(map(torch.equal, *gradients))
    assert not seen.calls and "no_grad" in seen.reasons[0]


def test_tangents_stay_with_pytorch():
    model, x, tangent = nn.Linear(4, 8), torch.randn(3, 4), torch.randn(3, 4)
    fast = compiled(model)
    check(model, x, fast=fast)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        assert_same(*(tuple(forward_ad.unpack_dual(each(dual))) for each in (fast, model)))


def test_a_model_that_needs_no_gradients_is_ours_without_no_grad():
    model = nn.Linear(4, 8).requires_grad_(False)
    with torch.enable_grad():
        check(model, torch.randn(3, 4))


def test_values_that_are_not_finite():
    x = torch.tensor([[1, math.nan, math.inf], [-math.inf] * 3, [0, -0.0, math.inf]])

    def function(x):
        image = x[None, None]
        pooled = functional.max_pool2d(image, 2, 1, 1), functional.avg_pool2d(image, 2, 1, 1)
        extremes = x.amax(1), x.amin(0), x.argmax(1), x.argmin(1), x.max(0), x.maximum(x.t())
        return x.relu(), x.clamp(-1, 1), x.sign(), x.softmax(1), x != x, x.bool(), pooled, extremes

    check(function, x)


def test_denormals_count():
    def function(x, logits):
        flags = x > 0, x.bool(), x.sign(), x == x.flip(0)
        sizes = x.log(), x.sqrt().log(), x.rsqrt().log(), x.pow(0.25).log(), x * 1e30 * 1e10
        return flags, sizes, logits.exp().log(), logits.softmax(1).log()

    # Enough for several threads. Each power keeps at least ten bits.
    x = torch.rand(300, 1000).round(decimals=2) * 1e-39
    check(function, x, torch.linspace(0, -93, 1000).repeat(300, 1))
    check(lambda x: x.softmax(1).log(), torch.tensor([[0, -95, -110, -math.inf]]))


def test_denormals_are_flushed_if_the_user_asks():
    x, fast = torch.full((300, 1000), 1e-39), compiled(lambda x: x > 0)
    if not torch.set_flush_denormal(True) or platform.machine() != "x86_64":
        torch.set_flush_denormal(False)
        pytest.skip("we flush only on x86")
    try:
        assert not fast(x).any()
    finally:
        torch.set_flush_denormal(False)
    assert fast(x).all()


def test_adding_zero_clears_the_sign_of_zero():
    check(lambda x: (1 / (x + 0), 1 / (torch.zeros_like(x) + x), 1 / x), torch.tensor([-0.0, 0, 2]))


def test_zentf_compile_takes_modules_methods_and_functions():
    model, x = nn.Linear(4, 8), torch.randn(3, 4)
    decorated = zentf.compile(weights="float32")(lambda x: model(x))
    for fast in (zentf.compile(model), zentf.compile(model.forward), decorated):
        check(model, x, fast=fast)


def test_bad_options_are_named():
    model, x = nn.Linear(4, 8), torch.randn(3, 4)
    with pytest.raises(ValueError, match="weights='int3' is unknown; valid: float32"):
        zentf.compile(model, weights="int3")
    with pytest.raises(Exception, match=r"options has the unknown \['freezing'\]; valid: weights"):
        compiled(model, options={"freezing": True})(x)


def test_a_layers_name_stays_text():
    model = nn.Sequential()
    model.add_module("a\nreturn %0 # [red]\\", nn.Linear(4, 4))
    check(model, torch.randn(2, 4))
