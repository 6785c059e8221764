"""Our steps show in TensorFlow's profiler under the user's names."""

from collections import Counter

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from tests.support.graphs import as_graph, random


def profile(folder, function):
    """Return the start and the end of the events on the host's threads, by name and thread."""
    with tf.profiler.experimental.Profile(str(folder)):
        function()
    [file] = folder.rglob("*.xplane.pb")
    [host] = [
        p for p in xplane_pb2.XSpace.FromString(file.read_bytes()).planes if p.name == "/host:CPU"
    ]
    return [
        (host.event_metadata[event.metadata_id].name, line.id, start, start + event.duration_ps)
        for line in host.lines
        for event in line.events
        for start in [line.timestamp_ns * 1000 + event.offset_ps]
    ]


def test_steps_lie_inside_their_region_under_the_users_names(tmp_path):
    def model(x, w):
        return tf.nn.softmax(tf.matmul(x, w, name="hidden"), name="classes")

    arguments = random(64, 64), random(64, 32)
    graph = as_graph(model, *arguments)
    graph(*arguments)
    for calls in (1, 2):
        events = profile(tmp_path / str(calls), lambda: [graph(*arguments) for _ in range(calls)])  # noqa: B023
        counts = Counter(name for name, *_ in events)
        assert counts["hidden:_ZentfMatMul"] == counts["classes:_ZentfSoftmax"] == calls
        regions = [span for name, *span in events if name.endswith(":_ZentfRegion")]
        for thread, start, end in (span for name, *span in events if name == "hidden:_ZentfMatMul"):
            [host] = [t for t, first, last in regions if first <= start <= end <= last]
            # Older releases number threads in another way, so our steps get lines of their own.
            assert thread == host or tf.__version__ < "2.21"


def test_a_profile_without_our_ops_is_unharmed(tmp_path):
    names = [name for name, *_ in profile(tmp_path, lambda: tf.range(3) + 1)]
    assert "EagerExecute" in names
    assert not [name for name in names if "_Zentf" in name]
