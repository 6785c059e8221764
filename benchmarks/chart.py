"""Draw the speed-ups that `benchmarks.compare --json` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

LOOKS = {
    "onednn": ("TensorFlow with oneDNN", "#adb5bd"),
    "onnxruntime": ("ONNX Runtime", "#74a9cf"),
    "openvino": ("OpenVINO", "#2b6a9b"),
    "zentf": ("zentf, called as usual", "#f4a261"),
    "zentf-compile": ("zentf.compile", "#d9480f"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="a .png or .svg file")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    cases = results["cases"]
    baseline, *engines = dict.fromkeys(engine for case in cases.values() for engine in case)

    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none"})
    figure = Figure(figsize=(12, 4), layout="constrained")
    axes = figure.subplots()
    width = 0.84 / len(engines)
    for index, engine in enumerate(engines):
        label, colour = LOOKS.get(engine, (engine, None))
        places = [place + (index - (len(engines) - 1) / 2) * width for place in range(len(cases))]
        speedups = [case.get(engine, {}).get("speedup", 0) for case in cases.values()]
        bars = axes.bar(places, speedups, width, label=label, color=colour)
        labels = [f"{speedup:.1f}" if speedup else "fails" for speedup in speedups]
        axes.bar_label(bars, labels, fontsize=7, weight="bold" if "zentf" in engine else "normal")
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label=f"{baseline} TensorFlow")
    axes.set_xticks(range(len(cases)), [case.replace(":", "\nbatch ") for case in cases])
    axes.set_yscale("symlog", base=2, linthresh=1, linscale=0.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel("Speed-up (log scale; higher is better)")
    axes.set_title(f"{results['cpu']}, {results['threads']} threads", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01)
    figure.legend(loc="outside lower center", ncols=len(engines) + 1, frameon=False)
    figure.savefig(args.chart, dpi=140)


if __name__ == "__main__":
    main()
