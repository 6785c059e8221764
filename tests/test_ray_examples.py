"""The examples on Ray give stock's answers. Each starts a Ray of its own, on this machine."""

import functools
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import keras
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import zentf
from tests.call.common import tower_inputs, two_towers
from tests.support import ROOT, assert_close, run_python
from tests.support.graphs import stock

ROWS = 40


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    towers = two_towers(keras)
    model = keras.Model(towers.input, towers.output["hidden"])
    path = tmp_path_factory.mktemp("ray") / "model.keras"
    model.save(path)
    zentf.export(model, path.with_suffix(".zentf"))
    inputs = tower_inputs(ROWS)
    with stock():
        expected = model(inputs).numpy()
    # Ray's sockets lie in its folder, whose path must be short.
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        settings = {"ADDRESS": "local", "TMPDIR": folder, "USAGE_STATS_ENABLED": "0"}
        for name, value in settings.items():
            patch.setenv(f"RAY_{name}", value)
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray's own ports on loopback.
        patch.setenv("ZENTF_LOG", "info")
        patch.delenv("OMP_NUM_THREADS", raising=False)
        patch.delenv("TF_USE_LEGACY_KERAS", raising=False)
        yield SimpleNamespace(model=path, inputs=inputs, expected=expected)


@pytest.mark.parametrize("suffix", [".keras", pytest.param(".zentf", marks=pytest.mark.slow)])
def test_parquet_files_are_scored_as_stock_does(case, tmp_path, suffix):
    table = pa.table({"row": np.arange(ROWS)} | {k: v.tolist() for k, v in case.inputs.items()})
    (tmp_path / "in").mkdir()
    for first in (0, ROWS // 2):
        pq.write_table(table.slice(first, ROWS // 2), tmp_path / "in" / f"{first}.parquet")
    arguments = (case.model.with_suffix(suffix), tmp_path / "in", tmp_path / "out", "--batch", 16)
    log = run_python("examples/ray_score.py", *arguments).stderr
    scored = pq.read_table(tmp_path / "out").sort_by("row").to_pydict()
    assert scored["row"] == list(range(ROWS))
    assert_close(np.array(scored["score"]), case.expected)
    assert ("the thread budget is 1," in log) == (suffix == ".keras")  # The plugin says that.


def post(port, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/", data, timeout=300) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return None, str(error)


@pytest.fixture(scope="module", params=[".zentf", pytest.param(".keras", marks=pytest.mark.slow)])
def port(case, request):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free = probe.getsockname()[1]
    model = case.model.with_suffix(request.param)
    command = [sys.executable, "examples/ray_serve.py", model, "--port", str(free)]
    # A shell's background job, and so its children, would ignore the interrupt.
    interruptible = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=ROOT, preexec_fn=interruptible) as service:
        try:
            deadline = time.monotonic() + 600
            while post(free, {})[0] != 400:
                assert service.poll() is None and time.monotonic() < deadline
                time.sleep(0.5)
            yield free
        finally:
            service.send_signal(signal.SIGINT)


def test_the_service_listens_on_loopback(port):
    listening = [each.laddr for each in psutil.net_connections() if each.status == "LISTEN"]
    assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}


def test_each_request_gets_its_own_answer_or_the_cause_of_its_fault(case, port):
    good = [{name: x[row].tolist() for name, x in case.inputs.items()} for row in range(ROWS)]
    bad = [
        (b"{", 400, "Expecting"),
        (b"[" * 100_000, 400, "recursion"),
        (b" " * ((16 << 20) + 1), 413, "bytes"),
        ({"ids": [1]}, 400, "['dense', 'ids']"),
        (good[0] | {"dense": [1, 2]}, 400, "'dense' must be float32 of shape [4]"),
        (good[0] | {"dense": ["a"] * 4}, 400, "'dense'"),
        (good[0] | {"ids": [1.5]}, 400, "'ids' must be int32"),
        (good[0] | {"ids": [2**32 + 1]}, 400, "out of range"),
        (good[0] | {"ids": [1, 2, 77]}, 422, "77 is not in [0, 50)"),
        (good[0] | {"dense": [float("nan")] * 4}, 422, "not finite"),
    ]
    bodies = good[: ROWS // 2] + [body for body, *_ in bad] + good[ROWS // 2 :]
    with ThreadPoolExecutor(len(bodies)) as clients:
        replies = list(clients.map(lambda body: post(port, body), bodies))
    for _, status, cause in bad:
        reply = replies.pop(ROWS // 2)
        assert (reply[0], cause in reply[1]) == (status, True), reply
    assert {status for status, _ in replies} == {200}
    assert_close(np.array([json.loads(text)["score"] for _, text in replies]), case.expected)
