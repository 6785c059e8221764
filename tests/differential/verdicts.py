"""Whether a program's result with the plugin is right."""

import functools
import random
import re

import numpy as np

from tests.differential.programs import BatchProgram, Program
from tests.differential.rounding import Reference, close, within
from tests.differential.runs import run
from tests.support import kernel_calls
from tests.support.graphs import grappler_without, stock
from zentf import _library

# The larger is for rare events, such as a tie of many scores. It is seldom needed.
FEW_RUNS, MANY_RUNS = 16, 256


class Fault(AssertionError):
    pass


def draw(seeds, mode):
    kind = BatchProgram if mode.startswith("sharded") else Program
    # With wrong sizes there may be no reference, and hard data cannot be judged without one.
    has_reference = not mode.startswith("misdeclared")
    hard = has_reference and random.Random(seeds[0]).random() < 0.6
    return kind(seeds, mode.endswith("function"), hard, may_need_the_plugin=has_reference)


def compare(seeds, mode):
    """Return what the graph has shown, or raise a `Fault`."""
    program = draw(seeds, mode)
    first = Reference(lambda: program.in_float64({}))
    with kernel_calls() as kernels, _library.recording() as record:
        calls = run(program, mode)

    @functools.cache
    def stocks_calls():
        with stock():
            return run(program, mode, plugin=False)

    verdict = "ours" if kernels else "stock's alone"
    if mode.startswith("misdeclared"):
        actual, without = calls[0].result, stocks_calls()[0].result
        if not isinstance(actual, Exception) and fails_where_nobody_looks(without, record):
            return "stock's error in a node that nobody needs"
        return judge_wrong_sizes(program, mode, actual, without, first) or verdict
    for index, call in enumerate(calls):
        again = functools.partial(program.in_float64, call.variables)
        reference = Reference(again) if index else first
        if is_right(call.result, reference, FEW_RUNS):
            continue
        if reference.overflows():
            return "too large for float32"
        without = stocks_calls()[: index + 1][-1].result
        if not (isinstance(without, Exception) and is_right(call.result, reference, MANY_RUNS)):
            check(call.result, without, reference, only_stock=False)
        if not is_right(call.result, reference, FEW_RUNS):
            verdict = "the same fault without the plugin"
    return verdict


def fails_where_nobody_looks(without, record):
    """Whether stock fails in a node that we took and never ran, as docs/limits.md allows."""
    culprit = re.search(
        r"\{\{node (\S+)\}\}", str(without) if isinstance(without, Exception) else ""
    )
    graphs = record["graphs"]
    kept = [each["node"] for graph in graphs for each in graph["left"]]
    fused = [node for graph in graphs for step in graph["taken"] for node in step["nodes"]]
    ran = [step["node"] for step in record["steps"]]
    return bool(culprit and ran) and culprit[1] not in {*kept, *fused, *ran}


def judge_wrong_sizes(program, mode, actual, without, reference):
    """Python and Grappler build on the declared sizes, so it is stock that says what is right."""
    stock_is_right = is_right(without, reference, FEW_RUNS)
    if stock_is_right and is_right(actual, reference, FEW_RUNS):
        return None
    try:
        check(actual, without, reference, only_stock=True)
    except Fault:
        if stock_is_right and not isinstance(actual, Exception):
            raise
        # Grappler's second round may fold in more wrong sizes, but not inside our op.
        with grappler_without("constant_folding", "arithmetic_optimization", "shape_optimization"):
            actual = run(program, mode)[0].result
            with stock():
                without = run(program, mode, plugin=False)[0].result
        check(actual, without, reference, only_stock=True)
        return "Grappler's own fault for wrong sizes"
    return f"stock's {'error' if isinstance(without, Exception) else 'answer'} for wrong sizes"


def check(actual, without, reference, only_stock):
    while fault := find_fault(actual, without, reference, only_stock):
        if reference.runs >= MANY_RUNS or isinstance(actual, Exception):
            raise Fault(fault)
        reference.widen()


def is_right(result, reference, most_runs):
    return not isinstance(result, Exception) and reference.allows(result, most_runs)


def find_fault(actual, without, reference, only_stock):
    """Describe what is wrong with a result and is not also wrong `without` the plugin."""
    if isinstance(actual, Exception) or isinstance(without, Exception):
        same = type(actual) is type(without)
        return None if same else f"{summary(actual)}, but stock gives {summary(without)}"
    outputs = zip(actual, without, reference.values, reference.bounds, strict=True)
    for index, (ours, stocks, expected, bound) in enumerate(outputs):
        if not only_stock and within(ours, expected, bound):
            continue
        if ours.size == stocks.size == 0 and stocks.shape != expected.shape:
            continue  # Any size will do for the -1 of an empty Reshape.
        if ours.shape != stocks.shape:
            return f"output {index} has shape {ours.shape}, but stock's has {stocks.shape}"
        if within(stocks, expected, bound):
            pass
        elif only_stock or stocks.shape != expected.shape:
            # Stock has computed something else, whose conditioning we do not know.
            expected, bound = stocks, largest(bound) + 1e-4 * largest(stocks, at_least=1)
        else:
            # Grappler regroups arithmetic before we see it. Rounding then differs by as much.
            bound = bound + 4 * largest(stocks - expected)
        wrong = ~(close(ours, expected, bound) | close(ours, stocks, 0))
        if wrong.any():
            at = tuple(map(int, np.argwhere(wrong)[0]))
            return (
                f"{wrong.sum()} of {wrong.size} elements of output {index} are wrong: at {at},"
                f" {ours[at]:.9g} is not within {np.broadcast_to(bound, wrong.shape)[at]:.2g}"
                f" of {expected[at]:.9g}, and stock gives {stocks[at]:.9g}"
            )
    return None


def largest(values, at_least=0):
    return np.abs(values[np.isfinite(values)]).max(initial=at_least)


def summary(result):
    if not isinstance(result, Exception):
        return f"shapes {[output.shape for output in result]}"
    lines = [line for line in str(result).splitlines() if line.strip() and "[[" not in line]
    return f"{type(result).__name__} ({''.join(lines[-1:]).strip()[:200]})"
