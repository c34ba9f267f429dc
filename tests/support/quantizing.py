"""Float models to quantize, and the loss of a result as ONNX Runtime's users would see it."""

import io

import numpy as np
import onnxruntime

from support.results import model_of


def normal(*shape, seed=0, scale=1.0):
    return np.float32(scale) * np.random.default_rng([seed, *shape]).standard_normal(shape, "f")


def perceptron(opset=18):
    return model_of(
        """g (float[n, 64] x) => (float[n, 24] y) {
            [first] a = MatMul(x, w)
            h = Tanh(a)
            [second] y = Gemm <transB = 1> (h, v, b)
        }""",
        f'"": {opset}',
        w=normal(64, 48, scale=0.1),
        v=normal(24, 48),
        b=normal(24),
    )


def rows(count, seed=0):
    return {"x": normal(count, 64, seed=seed + 1)}


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def deployed(model, feeds):
    """With ONNX Runtime's default options, and so its fused integer kernels."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def distance(got, want):
    got, want = np.float64(got), np.float64(want)
    return np.linalg.norm(got - want) / np.linalg.norm(want)
