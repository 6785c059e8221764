"""The side of `zentf export` that needs TensorFlow."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

import zentf
from zentf._call import sources
from zentf._call.structure import put_together
from zentf._cli import batches, inputs, models
from zentf._cli.request import Request
from zentf._exported import examples, export, file
from zentf._failure import Failure, Refused, summary
from zentf._saved import loading


def write(request: Request, path: Path, precision: dict[str, str]) -> dict[str, Any]:
    file.check_target(path)
    has_example = request.inputs or request.shapes or request.batch
    calibration = []
    if has_example or request.signature or request.calibration:
        model = models.load(request.model, request.signature)
        source = model.source
        arrays = inputs.for_request(request, model) if has_example else {}
        namings = (
            zip(names, arrays.values(), strict=False) for names in (arrays, *model.other_names)
        )
        shapes = {name: array.shape for naming in namings for name, array in naming}
        if request.calibration:
            calibration = batches.for_calibration(request.calibration, model, arrays)
    else:
        source, shapes = loading.load(request.model), {}
    chosen = source.signatures[request.signature] if request.signature else source
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", export.FixedSizes)
        try:
            calls = as_calls(calibration, model, chosen, shapes) if calibration else None
            export.export(chosen, path, (), precision, shapes, calibration=calls)
        except Refused as refusal:
            raise Refused(f"{request.model}: {refusal}") from None
        except (TypeError, ValueError) as error:
            raise Failure(f"{request.model}: {summary(error)}") from None
        except tf.errors.OpError as error:
            raise Failure(
                f"{request.calibration or request.model}: the model fails: {models.cause(error)}"
            ) from None
    loaded = zentf.load(path)
    return {
        kind: {name: {"dtype": x.dtype.name, "shape": x.shape} for name, x in specs.items()}
        for kind, specs in (("inputs", loaded.inputs), ("outputs", loaded.outputs))
    } | {"warnings": [str(w.message) for w in caught if w.category is export.FixedSizes]}


def as_calls(
    calibration: list[inputs.Arrays],
    model: models.Model,
    exported: Any,
    shapes: Mapping[str, examples.Shape],
) -> list[tuple[Any, ...]]:
    """Turn arrays by name into the positional arguments that `exported` takes.

    The names are those of a SavedModel's signature, but what is exported may be its function.
    """
    example = examples.prepare(exported, sources.ways_to_call(exported)[0], (), shapes)
    names, specs = [each.name for each in example.inputs], model.specs
    keys = list(specs) if len(names) == len(specs) == 1 else list(model.resolve(names).values())
    # A function calls the unnamed items of a list x_0 and x_1, and its signature x and x_1.
    keys = [key if key in specs else key.removesuffix("_0") for key in keys]
    if len(keys) != len(names) or set(keys) != specs.keys():
        raise Failure(
            f"its function takes {names}, but its signature takes {list(specs)}; "
            "give --signature, to calibrate and export the signature"
        )
    return [put_together(example.structure, (call[key] for key in keys))[0] for call in calibration]
