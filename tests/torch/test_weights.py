"""Every write to a parameter or a buffer shows in the next call."""

import copy
import ctypes
import gc
import io

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.torch.common import assert_same, check, compiled, watching
from zentf._cli.timing import memory_mb
from zentf._torch import weights


def network():
    layers = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 16)
    return nn.Sequential(*layers).eval()


@pytest.fixture
def x():
    return torch.randn(2, 4, 8, 8)


def obstacles(model, fast, x):
    """Check one call, and return why its weights are compared."""
    with watching() as seen:
        assert_same(fast(x), model(x))
    assert seen.calls["_ZentfConv"] == 1
    return seen.reasons


def fused_step(model):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimiser.step()


def train_statistics(model):
    model.train()(torch.randn(2, 4, 8, 8) + 3)
    model.eval()


def set_data(model):
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter)


def under_anothers_mark(model):
    model[4].weight.add_(1)
    torch._lazy_clone(model[4].weight)


WRITES = {
    "in_place": lambda model: model[4].weight.mul_(2),
    "one_element_of_data": lambda model: model[4].weight.data[3, 200:201].add_(50),
    "detached": lambda model: model[0].weight.detach().neg_(),
    "buffer": lambda model: model[1].running_var.data.add_(1),
    "new_numpy_view": lambda model: model[0].weight.detach().numpy()[1].fill(1),
    "new_dlpack_view": lambda model: np.from_dlpack(model[4].weight.detach())[1].fill(1),
    "storage": lambda model: model[4].weight.untyped_storage().fill_(0),
    "load": lambda model: model.load_state_dict(network().state_dict()),
    "assign": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "set_data": set_data,
    "fused_optimiser": fused_step,
    "training": train_statistics,
    "under_anothers_mark": under_anothers_mark,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_shows_and_the_weights_stay_cached(write, x):
    model = network()
    fast = compiled(model)
    for _ in range(3):
        assert not obstacles(model, fast, x)
        assert not obstacles(model, fast, x)
        write(model)
    assert not obstacles(model, fast, x)


def test_unchanged_weights_keep_their_keys_and_their_addresses(x):
    model = network()
    packed = [model[0].weight, model[4].weight]
    addresses = [each.data_ptr() for each in packed]
    fast = compiled(model)
    fast(x)
    keys = weights.Keys().of(packed)
    model(x), fast(x), copy.deepcopy(model)
    assert weights.have_versions(keys) and weights.Keys().of(packed) == keys
    assert [each.data_ptr() for each in packed] == addresses


@pytest.mark.parametrize("view_of", [torch.Tensor.numpy, np.from_dlpack])
@pytest.mark.parametrize("is_older", [True, False])
def test_a_view_that_is_kept_can_write_at_any_time(view_of, is_older, x):
    model = network()
    fast = compiled(model)
    if not is_older:
        fast(x)
    views = view_of(model[4].weight.detach()), view_of(model[1].running_var)
    for step in range(3):
        assert len(obstacles(model, fast, x)) == 2
        views[0][step, 100] += 30
        views[1][step] += 1
    assert "shares its memory" in obstacles(model, fast, x)[0]
    views[0][5, 5] += 30
    del views
    assert not obstacles(model, fast, x)


@pytest.mark.parametrize("kind", ["array", "private_file", "shared_file", "shared_memory"])
def test_memory_that_others_can_write_is_compared_and_never_moved(kind, x, tmp_path):
    model = network()
    array = model[4].weight.detach().numpy().copy()
    if kind.endswith("file"):
        np.save(tmp_path / "weight.npy", array)
        array = np.load(tmp_path / "weight.npy", mmap_mode="c" if kind == "private_file" else "r+")
    model[4].weight.data = torch.from_numpy(array)
    if kind == "shared_memory":
        address = model[4].weight.share_memory_().data_ptr()
        array = np.ctypeslib.as_array(
            ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (16, 288)
        )
    fast = compiled(model)
    for step in range(3):
        [reason] = obstacles(model, fast, x)
        assert "belongs to NumPy" in reason
        array[step, 7] += 30
        assert model[4].weight[step, 7] == array[step, 7]


@pytest.mark.parametrize("loader", ["safetensors", "torch"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mapped_checkpoint_gets_the_fast_way(loader, mode, x, tmp_path):
    path, model = tmp_path / "weights", network()
    (save_file if loader == "safetensors" else torch.save)(network().state_dict(), path)
    stored = path.read_bytes()
    state = load_file(path) if loader == "safetensors" else torch.load(path, mmap=True)
    model.load_state_dict(state, assign=True)
    fast, parameter = compiled(model), model[4].weight
    with mode():
        assert obstacles(model, fast, x)  # The dictionary still shares the memory.
        del state
        assert not obstacles(model, fast, x)
    parameter.data.add_(1)
    with mode():
        assert not obstacles(model, fast, x)
    assert model[4].weight is parameter and parameter.requires_grad and not parameter.is_inference()
    assert path.read_bytes() == stored


def test_weights_that_were_made_in_inference_mode(x):
    with torch.inference_mode():
        model = network()
        fast = compiled(model)
        for _ in range(3):
            assert not obstacles(model, fast, x)
            model[4].weight.add_(1)


def test_models_that_share_a_graph_keep_their_own_weights(x):
    models = [network() for _ in range(3)]
    pairs = [(model, compiled(model)) for model in models]
    with watching() as seen:
        for _ in range(3):
            for model, fast in pairs:
                assert_same(fast(x), model(x))
            models[1][4].weight.data.neg_()
    assert len(seen.programs) == 1


def test_a_write_that_one_graph_has_seen_shows_in_another():
    layer, x = nn.Linear(32, 32), torch.randn(3, 32)
    functions = [lambda x: layer(x).relu(), lambda x: layer(x).tanh()]
    for _ in range(3):
        for function in functions:
            check(function, x)
        layer.weight.data.add_(0.1)


def test_a_buffer_that_one_graph_writes_is_a_weight_of_another():
    module = nn.Module()
    module.register_buffer("table", torch.randn(512, 256))
    write = compiled(lambda i, row: module.table.index_copy_(0, i, row).sum())
    with torch.inference_mode():
        module.table = module.table.clone()
        for step in range(3):
            check(lambda x: x @ module.table, torch.randn(2, 512))
            write(torch.tensor([step]), torch.full((1, 256), 9.0))


def test_a_new_weight_at_the_address_of_an_old_one():
    layer, x = nn.Linear(32, 32, bias=False), torch.randn(3, 32)
    fast, addresses = compiled(layer), []
    for _ in range(20):
        layer.weight.data = torch.empty(0)
        layer.weight.data = torch.randn(32, 32)
        addresses.append(layer.weight.data_ptr())
        assert_same(fast(x), layer(x))
    assert len(set(addresses)) < len(addresses)


def test_a_model_can_still_be_saved_and_trained(x):
    model = network()
    fast = compiled(model)
    fast(x)
    file = io.BytesIO()
    torch.save(model, file)
    assert b"zentf" not in file.getvalue()
    fast(x)
    with torch.enable_grad():
        model(x).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1, foreach=True).step()
    assert not obstacles(model, fast, x)


def test_packed_weights_go_with_their_model():
    def use_one():
        layer = nn.Sequential(nn.Linear(2048, 4096))  # 32 MiB
        compiled(layer)(torch.ones(8, 2048))

    use_one()
    gc.collect()
    before = memory_mb("VmRSS")
    for _ in range(6):
        use_one()
        gc.collect()
    assert memory_mb("VmRSS") - before < 48


@pytest.mark.skipif(torch.__version__ < "2.16", reason="PyTorch cannot resize a marked storage")
def test_a_weight_may_be_resized():
    model, x = nn.Linear(64, 64, bias=False), torch.randn(2, 64)
    fast = compiled(model)
    check(model, x, fast=fast)
    model.weight.untyped_storage().resize_(0)  # As offloading does.
    model.weight.untyped_storage().resize_(model.weight.nbytes)
    model.weight.normal_()
    check(model, x, fast=fast)
