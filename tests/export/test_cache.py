"""Packed weights on disk: shared, bounded, disposable, and never wrong.

tests/cpp/storage_test.cc tests the folder itself.
"""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import zentf
from tests.support import assert_close, run_snippet
from tests.support.graphs import random, stock

WIDTH = 1536  # 9 MiB of weights in each layer.
WEIGHTS_MB = 2 * 9

WORKER = """
    import json, pathlib, sys
    import numpy as np
    import zentf
    from zentf import _library

    def resident_mb():
        lines = pathlib.Path("/proc/self/status").read_text().splitlines()
        return {x.split(":")[0]: int(x.split()[1]) / 1024 for x in lines if x.startswith("Rss")}

    if len(sys.argv) > 2:
        _library.find = lambda: pathlib.Path(sys.argv[2])
    folder = pathlib.Path(sys.argv[1])
    x, expected = np.load(folder / "x.npy"), np.load(folder / "y.npy")
    _library.load()
    before = resident_mb()
    model = zentf.load(folder / "model.zentf")
    assert max(np.abs(model(x) - expected).max() for _ in range(2)) < 1e-4
    print(json.dumps({name: mb - before[name] for name, mb in resident_mb().items()}))
"""


def two_layers():
    layers = [keras.layers.Dense(WIDTH, "relu"), keras.layers.Dense(WIDTH)]
    return keras.Sequential([keras.Input((WIDTH,)), *layers])


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder, model, x = tmp_path_factory.mktemp("cached"), two_layers(), random(3, WIDTH)
    zentf.export(model, folder / "model.zentf")
    with stock():
        y = model(x).numpy()
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    return SimpleNamespace(folder=folder, model=model, x=x, y=y)


def work(case, *arguments, **env):
    """Check the answers in a new process. Return how much its memory of each kind grew."""
    return json.loads(run_snippet(WORKER, case.folder, *arguments, env=env).stdout)


def entries(cache):
    return {path.name: path.stat().st_ino for path in cache.iterdir()}


def test_workers_map_one_copy_of_the_weights_even_if_they_start_together(case, cache):
    with ThreadPoolExecutor(3) as workers:
        growths = list(workers.map(lambda _: work(case), range(3)))
    made = entries(cache)
    growths.append(work(case))
    assert entries(cache) == made and len(made) == 3  # The model, and each layer.
    for growth in growths:
        assert growth["RssAnon"] < WEIGHTS_MB / 2
        assert sum(growth.values()) < 1.7 * WEIGHTS_MB


def test_without_a_cache_there_is_still_one_copy(case, cache):
    cache.write_text("a file, so nothing can be written in it")
    for env in ({}, {"ZENTF_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": "/proc/none"}):
        assert sum(work(case, **env).values()) < 1.7 * WEIGHTS_MB


def test_damaged_entries_are_made_again(case, cache):
    work(case)
    sound = {path: path.read_bytes() for path in cache.iterdir()}
    for number, (path, data) in enumerate(sound.items()):
        path.write_bytes(data[:4096] + bytes(len(data) - 4096) if number else data[:4096])
    work(case)
    assert {path: path.stat().st_size for path in cache.iterdir()} == {
        path: len(data) for path, data in sound.items()
    }


def test_another_instruction_set_or_build_has_entries_of_its_own(case, cache, tmp_path):
    work(case)
    count = len(entries(cache))
    if "portable" not in zentf.show_config():
        work(case, ZENTF_ISA="portable")
        count += 2
    notes = subprocess.check_output(["readelf", "-n", zentf.library_path()], text=True)
    build = bytes.fromhex(notes.partition("Build ID: ")[2].split()[0])
    library = Path(zentf.library_path()).read_bytes()
    (tmp_path / "libzentf.so").write_bytes(library.replace(build, build[::-1]))
    work(case, tmp_path / "libzentf.so")
    assert len(entries(cache)) == count + 2


def test_other_weights_and_precisions_of_one_architecture_are_told_apart(case, cache, exported):
    other = two_layers()
    for _ in range(2):
        assert_close(exported(case.model)(case.x), case.y, 1e-4)
        assert_close(exported(other)(case.x), other(case.x), 1e-4)
        assert 1e-4 < np.abs(exported(case.model, weights="int8")(case.x) - case.y).max() < 0.1


def test_it_keeps_to_its_limit_and_may_be_deleted_under_a_model(case, cache, monkeypatch):
    monkeypatch.setenv("ZENTF_CACHE_MB", "12")
    loaded = zentf.load(case.folder / "model.zentf")
    assert_close(loaded(case.x), case.y, 1e-4)
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) <= 12 << 20
    shutil.rmtree(cache)
    assert_close(loaded(case.x), case.y, 1e-4)
