"""The check of includes that `make lint` runs, on a small made-up plugin."""

import shutil

import pytest

from tests.support import ROOT
from tools import includes

FILES = {
    "engine/base/BUILD": "",
    "engine/base/size.h": "using Size = int;",
    "engine/low/BUILD": "layer()",
    "engine/low/box.h": "#include engine/base/size.h\nstruct Box { Size size; };",
    "engine/low/box.cc": "#include engine/low/box.h\nBox box;",
    "engine/high/BUILD": 'layer(deps = ["//engine/low"])',
    "engine/high/shelf.h": "#include engine/low/box.h\nstruct Shelf { Box box; };",
    "engine/high/shelf.cc": "#include engine/high/shelf.h\nShelf shelf;",
    "tensorflow_plugin/front/BUILD": 'layer(deps = ["//engine/high"])',
    "tensorflow_plugin/front/door.h": "#include engine/low/box.h\nBox Open();",
}


def faulty_files(root, changes):
    for name, text in (FILES | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        lines = [
            f'#include "{line.split()[1]}"' if line.startswith("#") else line
            for line in text.splitlines()
        ]
        (root / name).write_text("\n".join(["#pragma once", *lines]))
    shutil.copytree(ROOT / "tools/bazel", root / "tools/bazel")
    graph = includes.read_includes(root)
    checks = (includes.layering_faults, includes.compiling_faults)
    faults = [fault for check in checks for fault in check(root, graph, list(graph))]
    return [fault.partition(":")[0] for fault in faults]


@pytest.mark.parametrize(
    ("changes", "faulty"),
    [
        ({}, []),
        ({"engine/low/up.cc": "#include engine/high/shelf.h"}, ["engine/low/up.cc"]),
        (
            {
                "engine/simd/BUILD": 'layer(deps = ["//tensorflow_plugin/front"])',
                "engine/simd/out.cc": "#include tensorflow_plugin/front/door.h",
            },
            ["engine/simd/out.cc"],
        ),
        (
            {"engine/high/stack.cc": "#include engine/base/size.h\nBox top;"},
            ["engine/high/stack.cc"],
        ),
        (
            {
                "engine/high/lid.h": "Box Lid();",
                "engine/high/lid.cc": "#include engine/low/box.h\n#include engine/high/lid.h",
            },
            ["engine/high/lid.h"],
        ),
        (
            {
                "engine/high/lid.h": "Box Lid();",
                "engine/high/lid.cc": "#include engine/high/lid.h\n#include engine/low/box.h",
            },
            ["engine/high/lid.h"],
        ),
    ],
    ids=[
        "sound",
        "upwards",
        "to a front end",
        "source",
        "header",
        "header before a precompiled one",
    ],
)
def test_each_fault_is_found_in_its_file(tmp_path, monkeypatch, changes, faulty):
    monkeypatch.setattr(includes, "_PRECOMPILING_COST", 3)
    assert faulty_files(tmp_path, changes) == faulty


def test_the_plugin_keeps_to_its_layers():
    graph = includes.read_includes(ROOT)
    assert includes.layering_faults(ROOT, graph, graph) == []
