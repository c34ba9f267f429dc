"""Writes a small image classifier with seeded random weights, to try satura on.

    python examples/make_model.py [model.onnx]

It is spelled as exporters spell such models, so there is something to fold and to fuse.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import onnx

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[1, 3, 64, 64] image) => (float[1, 10] probabilities)
<float half = {0.5}, float one = {1.0}, float root2 = {1.4142135}>
{
    stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, stem_weight)
    stem_norm = BatchNormalization (stem, scale1, bias1, mean1, variance1)
    rectified = Relu (stem_norm)
    features = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (rectified)

    block = Conv <pads = [1, 1, 1, 1]> (features, block_weight)
    block_norm = BatchNormalization (block, scale2, bias2, mean2, variance2)
    residual = Add (block_norm, features)
    activated = Relu (residual)

    pooled = GlobalAveragePool (activated)
    flat = Flatten (pooled)
    projected = MatMul (flat, hidden_weight)
    hidden = Add (projected, hidden_bias)

    scaled = Div (hidden, root2)
    erf = Erf (scaled)
    shifted = Add (erf, one)
    gated = Mul (hidden, shifted)
    gelu = Mul (gated, half)

    transposed = Transpose (class_weight)
    logits = MatMul (gelu, transposed)
    probabilities = Softmax (logits)
}
"""


def make_model() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    weights = {
        "stem_weight": random.normal(0, 0.2, (32, 3, 3, 3)),
        "block_weight": random.normal(0, 0.06, (32, 32, 3, 3)),
        "hidden_weight": random.normal(0, 0.2, (32, 64)),
        "hidden_bias": random.normal(0, 0.1, 64),
        "class_weight": random.normal(0, 0.2, (10, 64)),
    }
    for layer in "12":
        weights |= {
            f"{name}{layer}": random.uniform(0.5, 1.5, 32) for name in ("scale", "variance")
        }
        weights |= {f"{name}{layer}": random.normal(0, 0.1, 32) for name in ("bias", "mean")}
    model = onnx.parser.parse_model(MODEL)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a small example model.")
    parser.add_argument("path", nargs="?", type=Path, default=Path("model.onnx"))
    path = parser.parse_args().path
    onnx.save(make_model(), path)
    print(f"Wrote {path}")
