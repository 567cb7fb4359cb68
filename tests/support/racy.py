"""Builds racy.cc, and models that have one of its operators deep inside."""

import subprocess
from pathlib import Path

import onnx
from onnx import TensorProto, helper

RACES = [
    "ScratchMember",
    "CopiedScratch",
    "ReplacedBuffer",
    "ShapeMember",
    "LazyTable",
    "OncePerProcess",
    "FlagBeforeData",
    "StaticScratch",
    "UnderReadersLock",
    "BorrowedValue",
    "BorrowedInput",
    "UnlockedReader",
    "ShapeCache",
    "BufferRing",
    "LibcState",
    "OwnThreads",
]
# One stop and one rival show none of these but the last. Each has the number of callers that it needs.
DEEPER_RACES = {
    "TwoSlots": 3,
    "DriftingCount": 2,
    "StuckCount": 2,
    "StartedScratch": 2,
    "SplitSection": 1,
    "CountedScratch": 2,
}


class RacyLibrary:
    def __init__(self, folder, compiler="c++"):
        self._folder = Path(folder)
        source = Path(__file__).with_name("racy.cc")
        for name, flags in (("racy", []), ("corrected", ["-DFIXED"])):
            command = [compiler, "-std=c++17", "-O1", "-fno-builtin", "-shared", "-fPIC", "-pthread", *flags]
            subprocess.run([*command, source, "-o", self._folder / f"{name}.so"], check=True)

    def session(self, op, fixed=False, nodes=300):
        """A scenario's session keys. The node is named `planted`, and only the first node gets the caller's input."""
        place = 0 if op == "BorrowedInput" else nodes * 5 // 8
        names = ["x", *(f"v{number}" for number in range(nodes - 1)), "y"]
        chain = [helper.make_node("Neg", [names[n]], [names[n + 1]], f"neg{n}") for n in range(nodes)]
        chain[place] = helper.make_node(op, [names[place]], [names[place + 1]], "planted", domain="racy")
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 16]) for name in "xy")
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("racy", 1)]
        path = self._folder / f"{op}-{nodes}.onnx"
        onnx.save(helper.make_model(helper.make_graph(chain, op, [x], [y]), opset_imports=opsets, ir_version=8), path)
        library = self._folder / ("corrected.so" if fixed else "racy.so")
        return {"model": str(path), "custom_ops": [str(library)], "dims": {"batch": [2, 5]}}
