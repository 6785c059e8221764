"""PyTorch's own samples for each op that we take, against eager.

All the samples of an op go into one graph, as tracing has a large fixed cost.
"""

import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tests.torch.common import assert_same, compiled, watching
from zentf._torch import lowering, partition

# "f." is short for "nn.functional.".
OPS = """
    abs add addcdiv addcmul addmm all amax amin any arange argmax argmin baddbmm bfloat16
    bitwise_and bitwise_not bitwise_or bitwise_xor bmm bool byte cat ceil char chunk clamp clamp_max
    clamp_min clone constant_pad_nd cos cumsum div empty empty_like eq erf erfc exp expand expm1
    fill flip float floor floor_divide full full_like gather ge gt half index_copy index_put
    index_select int isinf isnan le lerp linalg.vector_norm log log10 log1p log2 log_softmax
    logical_and logical_not logical_or logical_xor long lt masked_fill matmul max maximum mean min
    minimum mm mul mv nan_to_num native_group_norm native_layer_norm ne neg new_empty new_full
    new_ones new_zeros ones ones_like permute pow reciprocal remainder repeat reshape roll round
    rsqrt rsub scalar_tensor select select_scatter sigmoid sign sin slice slice_scatter softmax
    split split_with_sizes sqrt squeeze stack std sub sum t tan tanh transpose tril triu unbind
    unsqueeze var var_mean view where zero_ zeros zeros_like __getitem__ __rpow__ __rsub__
    torch.ops.aten._safe_softmax.default f.adaptive_avg_pool2d f.adaptive_max_pool2d f.avg_pool1d
    f.avg_pool2d f.avg_pool3d f.batch_norm f.channel_shuffle f.conv1d f.conv2d f.conv3d
    f.conv_transpose1d f.conv_transpose2d f.conv_transpose3d f.elu f.embedding f.embedding_bag
    f.gelu f.glu f.group_norm f.hardsigmoid f.hardswish f.hardtanh f.instance_norm f.interpolate
    f.layer_norm f.leaky_relu f.linear f.max_pool1d f.max_pool2d f.max_pool3d f.mish f.pad
    f.pixel_shuffle f.pixel_unshuffle f.prelu f.relu f.relu6 f.rms_norm
    f.scaled_dot_product_attention f.selu f.silu f.softplus
"""
NAMES = {name.replace("f.", "nn.functional.", name.startswith("f.")) for name in OPS.split()}
# Of these we take nothing but the arithmetic that PyTorch has taken them apart into.
OTHER_VARIANTS = {"trunc_rounding", "complex", "bicubic", "trilinear", "area", "without_cudnn"}
INFOS = [
    info
    for info in op_db
    if info.name in NAMES
    and info.variant_test_name not in OTHER_VARIANTS
    and not info.variant_test_name.startswith(("decimals", "triton"))
]

# No sample reaches these in a form that we take. test_layers.py and test_precision.py do.
WITHOUT_SAMPLES = """
    _embedding_bag _int_mm _transformer_encoder_layer_fwd _weight_int4pack_mm_for_cpu
    _weight_norm_interface as_strided convert_element_type detach
    embedding_bag_4bit_rowwise_offsets embedding_bag_byte_rowwise_offsets
"""
VIEWS = """
    chunk expand permute reshape select slice split split_with_sizes squeeze t transpose unbind
    unsqueeze view
"""
# Most samples of these have an option that leads elsewhere.
NEEDS_MANY_SAMPLES = ("scaled_dot_product_attention", "adaptive_max_pool2d", "max_pool3d")

taken = set()


def test_names_are_pytorchs():
    assert {info.name for info in INFOS} == NAMES


def samples_of(info, dtype, most, **options):
    if dtype not in info.supported_dtypes("cpu"):
        return []
    if info.name.endswith(("instance_norm", "batch_norm")) and dtype.itemsize == 2:
        return []  # PyTorch traces its new statistics in the wrong type, so it makes these calls.
    samples = [
        (sample.input, *sample.args, sample.kwargs)
        for sample in info.sample_inputs("cpu", dtype, **options)
        if not sample.kwargs.get("dropout_p") and sample.kwargs.get("max_norm") is None
    ]
    samples = random.Random(0).sample(samples, min(most, len(samples)))
    if getattr(info, "supports_rhs_python_scalar", False):
        samples += [(first, 3, kwargs) for first, _, kwargs in samples[:1] if dtype != torch.bool]
    return samples


def check_samples(info, samples, monkeypatch, **options):
    monkeypatch.setattr(partition, "_LEAST_NODES_WITHOUT_LAYER", 0)
    op, gives_views = info.op, info.name in VIEWS.split()
    if info.name.endswith("attention"):  # Its own sets a seed first, which Dynamo may not trace.
        op = torch.nn.functional.scaled_dot_product_attention

    def run(samples):
        results = [op(*args, **kwargs) for *args, kwargs in samples]
        # We make a view only for an op that reads it.
        return results + [x.clone() for x in pytree.tree_leaves(results) if gives_views]

    def copied():  # Some ops write to their inputs.
        return pytree.tree_map_only(torch.Tensor, _clone_with_strides, samples)

    with watching() as seen:
        results = compiled(run, **options)(copied())
    assert not seen.notes
    expected = run(copied())
    if "empty" in info.name:
        results, expected = pytree.tree_map(torch.zeros_like, (results, expected))
    for ours, right in zip(results, expected, strict=True):
        assert_same(ours, right)
    return seen


def _clone_with_strides(tensor):
    return torch._prims_common.clone_preserve_strides(tensor)


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.formatted_name)
def test_samples(info, monkeypatch):
    floats = 80 if info.name.endswith(NEEDS_MANY_SAMPLES) else 8
    counts = {torch.float32: floats, torch.bfloat16: 1, torch.int64: 2, torch.bool: 1}
    samples = [x for dtype, most in counts.items() for x in samples_of(info, dtype, most)]
    taken.update(check_samples(info, samples, monkeypatch).taken)


def test_every_op_has_had_samples():
    if not taken:
        pytest.skip("it needs test_samples to run first")
    ours = lowering.LOWERINGS.keys() | lowering.DECOMPOSITIONS.keys()
    missing = {op.split(".")[1] for op in ours} - {op.split(".")[1] for op in taken}
    assert missing == set(WITHOUT_SAMPLES.split())


@pytest.mark.slow
@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.formatted_name)
@pytest.mark.parametrize("dtype", lowering.TYPES, ids=str)
def test_more_samples_in_every_type(info, dtype, monkeypatch):
    check_samples(info, samples_of(info, dtype, 100 if dtype == torch.float32 else 10), monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.formatted_name)
def test_samples_with_open_sizes(info, monkeypatch):
    check_samples(info, samples_of(info, torch.float32, 8), monkeypatch, dynamic=True)
