"""For each family of models: the share of its time in our steps, and the ops that have the rest."""

import argparse
import contextlib
import io
from collections import Counter

import keras
import tensorflow as tf

import zentf
from benchmarks.families import FAMILIES, inputs_of
from zentf._cli.timing import largest_difference


def survey(name: str) -> str:
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model = FAMILIES[name]()
    inputs = inputs_of(model)
    compiled = zentf.compile(model)
    expected = [x.numpy() for x in tf.nest.flatten(model(inputs, training=False))]
    error = largest_difference(tf.nest.flatten(compiled(inputs)), expected)
    with contextlib.redirect_stdout(io.StringIO()):
        report = zentf.explain(compiled, inputs)
    total = sum(row["ms"] for row in report["times"])
    shares: Counter[str] = Counter()
    for row in report["times"]:
        if row["runs_in"] != "zentf":
            shares[row["op"]] += row["ms"] / total
    left = ", ".join(f"{op} {share:.0%}" for op, share in shares.most_common(3) if share >= 0.005)
    ours = f"{1 - shares.total():.0%}"
    return " | ".join((name, f"{total:.1f}", ours, str(report["regions"]), f"{error:.0e}", left))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    args = parser.parse_args()
    if unknown := set(args.families) - set(FAMILIES):
        parser.error(f"no family named {unknown.pop()}")
    print("| Family | ms | Ours | Regions | Error | Left |")
    for name in args.families:
        print(f"| {survey(name)} |", flush=True)


if __name__ == "__main__":
    main()
