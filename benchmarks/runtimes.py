"""One runtime holding one exported model. A call starts from ready inputs and ends in NumPy."""

import os
import subprocess
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import zentf
from zentf._cli import timing

Call = Callable[[], Any]
OnnxFile = Callable[[Path, list[np.ndarray]], str]


def tensorflow(folder: Path, inputs: list[np.ndarray], xla: bool = False) -> Call:
    import tensorflow as tf

    model = tf.saved_model.load(str(folder / "saved_model"))
    tensors = [tf.constant(x) for x in inputs]
    serve = tf.function(model.serve, jit_compile=True) if xla else None
    return lambda: (serve or model.serve)(*tensors).numpy()


def compiled(folder: Path, inputs: list[np.ndarray], **options: Any) -> Call:
    import tensorflow as tf

    serve = zentf.compile(tf.saved_model.load(str(folder / "saved_model")).serve, **options)
    return lambda: serve(*inputs)


def zentf_file(folder: Path) -> str:
    path = folder / "model.zentf"
    if not path.exists():
        command = [sys.executable, "-m", "zentf", "export", folder / "saved_model", path]
        subprocess.run([*map(str, command), "--signature", "serve"], check=True, stdout=sys.stderr)
    return str(path)


def loaded(folder: Path, inputs: list[np.ndarray]) -> Call:
    model = zentf.load(zentf_file(folder))
    feeds = dict(zip(sorted(model.inputs), inputs, strict=True))
    return lambda: next(iter(model(**feeds).values()))


def restore_gelu(path: Path) -> None:
    """ONNX has no Erfc, so turn 0.5 x Erfc(-x / sqrt 2) into the peers' own fused Gelu."""
    import onnx

    model = onnx.load(path)
    nodes = list(model.graph.node)
    producer = {name: node for node in nodes for name in node.output}
    found = False
    for node in nodes:
        feeding = [producer[name] for name in node.input if name in producer]
        for erfc in (n for n in feeding if n.op_type == "Erfc"):
            (half,) = (n for n in feeding if n is not erfc)
            (x,) = (name for name in half.input if name in producer)
            node.CopyFrom(onnx.helper.make_node("Gelu", [x], node.output, domain="com.microsoft"))
            found = True
    if found:
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        used = {output.name for output in model.graph.output}
        for node in reversed(nodes):
            if used.isdisjoint(node.output):
                model.graph.node.remove(node)
            else:
                used.update(node.input)
        onnx.save(model, path)


def onnx_file(folder: Path) -> str:
    path = folder / "model.onnx"
    if not path.exists():
        convert = [sys.executable, "-m", "tf2onnx.convert", "--opset", "18", "--output", str(path)]
        source = ["--saved-model", str(folder / "saved_model"), "--signature_def", "serve"]
        subprocess.run(convert + source, check=True, stdout=sys.stderr)
        restore_gelu(path)
    return str(path)


def quantised_onnx_file(folder: Path, bits: int) -> str:
    """Its products take 8-bit activations, which are scaled as they come."""
    from onnx import TensorProto
    from onnxruntime.quantization import matmul_nbits_quantizer, quantize_dynamic

    path = folder / f"model_int{bits}.onnx"
    if not path.exists() and bits == 8:
        untyped = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(
            onnx_file(folder), path, ["MatMul"], per_channel=True, extra_options=untyped
        )
    if not path.exists():
        groups = matmul_nbits_quantizer.MatMulNBitsQuantizer(
            onnx_file(folder), block_size=32, accuracy_level=4
        )
        groups.process()
        groups.model.save_model_to_file(str(path))
    return str(path)


def calibrated_onnx_file(folder: Path, inputs: list[np.ndarray]) -> str:
    """ONNX Runtime's static quantisation, with the ranges that these inputs give."""
    import onnx
    from onnxruntime import quantization

    path = folder / "model_calibrated.onnx"
    if not path.exists():
        names = sorted(x.name for x in onnx.load(onnx_file(folder)).graph.input)
        feeds = iter([dict(zip(names, inputs, strict=True))])
        reader = types.SimpleNamespace(get_next=lambda: next(feeds, None))
        prepared = folder / "model_prepared.onnx"
        quantization.quant_pre_process(onnx_file(folder), prepared, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            prepared, path, reader, per_channel=True, activation_type=unsigned
        )
    return str(path)


def onnxruntime(path: str, inputs: list[np.ndarray], with_zentf: bool = False) -> Call:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    if with_zentf:
        session = zentf.onnx_session(path, options)
    else:
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = dict(zip(sorted(x.name for x in session.get_inputs()), inputs, strict=True))
    return lambda: session.run(None, feeds)[0]


def openvino(path: str, inputs: list[np.ndarray], precision: str = "f32") -> Call:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    feeds = dict(zip(sorted(x.any_name for x in model.inputs), inputs, strict=True))
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(model, "CPU", hints).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True)[0]


def _on_file(file: OnnxFile, with_zentf: bool) -> Callable[[Path, list[np.ndarray]], Call]:
    return lambda folder, inputs: onnxruntime(file(folder, inputs), inputs, with_zentf)


# By the ends of their engines' names.
ONNX_FILES: dict[str, OnnxFile] = {
    "": lambda folder, _: onnx_file(folder),
    "-int8": lambda folder, _: quantised_onnx_file(folder, 8),
    "-int4": lambda folder, _: quantised_onnx_file(folder, 4),
    "-calibrated": calibrated_onnx_file,
}

RUNTIMES: dict[str, Callable[[Path, list[np.ndarray]], Call]] = {
    "tensorflow": tensorflow,
    "xla": lambda folder, inputs: tensorflow(folder, inputs, xla=True),
    "compile": compiled,
    "calibrated": lambda folder, inputs: compiled(
        folder, inputs, activations="int8", calibration=[tuple(inputs)]
    ),
    "loaded": loaded,
    **{f"onnxruntime{kind}": _on_file(file, False) for kind, file in ONNX_FILES.items()},
    **{f"zentf-onnx{kind}": _on_file(file, True) for kind, file in ONNX_FILES.items()},
    "openvino": lambda folder, inputs: openvino(onnx_file(folder), inputs),
    "openvino-calibrated": lambda folder, inputs: openvino(
        calibrated_onnx_file(folder, inputs), inputs
    ),
    "openvino-bf16": lambda folder, inputs: openvino(onnx_file(folder), inputs, "bf16"),
}


class Runtime:
    def load(self, runtime: str, folder: Path, batch: str) -> dict[str, Any]:
        inputs = list(np.load(folder / f"inputs_{batch}.npz").values())
        self._call = RUNTIMES[runtime](folder, inputs)
        first_call = timing.seconds_of(self._call)
        self._call()
        output = np.array(self._call())
        return {"output": output, "first_call_s": first_call, "peak_mb": timing.memory_mb()}

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self._call, seconds)
