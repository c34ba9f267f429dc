"""Writes the operators that follow a detector's network, each as a model for compare.py.

python benchmarks/native/selection.py FOLDER
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RANDOM = np.random.default_rng(0)
_OUTPUTS = {"TopK": 2}


def boxes(count: int, side: float) -> np.ndarray:
    """In an image of this size, with sides from a fiftieth to a third of it."""
    low = _RANDOM.uniform(0, side * 2 / 3, (count, 2))
    return np.float32(np.hstack([low, low + _RANDOM.uniform(side / 50, side / 3, (count, 2))]))


def save(path: Path, op_type: str, feeds: dict[str, Any], *constants: Any, **options: Any) -> None:
    weights = [numpy_helper.from_array(np.array([x]), f"c{i}") for i, x in enumerate(constants)]
    outputs = [f"y{i}" for i in range(_OUTPUTS.get(op_type, 1))]
    node = helper.make_node(op_type, [*feeds, *(x.name for x in weights)], outputs, **options)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph([node], path.name, inputs, results, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path.with_suffix(".onnx"))
    np.savez(path.with_suffix(".inputs.npz"), **feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    # Scores to the power of 200 pass the threshold in one of 150 cases.
    for name, classes, count, power, most in (
        ("classes", 80, 8400, 200, 100),
        ("one", 1, 6000, 1, 1000),
    ):
        scores = np.float32(_RANDOM.random((1, classes, count)) ** power)
        feeds = {"boxes": boxes(count, 640)[None], "scores": scores}
        limits = most, np.float32(0.5), np.float32(0.25)
        save(folder / f"nms-{name}", "NonMaxSuppression", feeds, *limits)
    for rows, length, k in (1, 200_000, 1000), (1, 50_000, 20_000), (8, 50_000, 50):
        x = _RANDOM.standard_normal((rows, length), np.float32)
        save(folder / f"top-{k}-of-{length}", "TopK", {"x": x}, k)
    feeds = {
        "x": _RANDOM.standard_normal((1, 256, 100, 100), np.float32),
        "regions": boxes(300, 100),
        "images": np.zeros(300, np.int64),
    }
    for name, ratio in ("fixed", 2), ("adaptive", 0):
        options = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio}
        save(folder / f"roi-align-{name}", "RoiAlign", feeds, **options)


if __name__ == "__main__":
    main()
