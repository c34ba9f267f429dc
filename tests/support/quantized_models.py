"""Small float models, and what ONNX Runtime's quantizer and optimizer make of them."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from support.expansions import normal
from support.results import model_of


def _weights(**shapes):
    """Each keeps the size of what it multiplies."""
    weights = {name: normal(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    return {name: x / np.float32(np.sqrt(x.size / max(x.shape))) for name, x in weights.items()}


def convolutional():
    return model_of(
        """g (float[n, 3, 12, 12] x) => (float[n, 10] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)  r = Relu(c)
            m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
            d = Conv <pads = [1, 1, 1, 1], group = 16> (m, w2)  l = LeakyRelu <alpha = 0.1> (d)
            e = Conv(l, w3)  s = Sigmoid(e)  gated = Mul(e, s)  sum = Add(gated, m)
            both = Concat <axis = 1> (sum, l)
            a = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (both)
            p = GlobalAveragePool(a)  f = Flatten(p)
            z = Gemm <transB = 1> (f, w4, b4)  y = Softmax(z)
        }""",
        **_weights(w1=(16, 3, 3, 3), b1=[16], w2=(16, 1, 3, 3), w3=(16, 16, 1, 1)),
        **_weights(w4=(10, 32), b4=[10]),
    )


def fused_encoder():
    return model_of(
        """g (int32[n, t] ids, int32[n, t] types, int32[n, t] mask) => (float[n, t, 32] y) {
            x, ends = com.microsoft.EmbedLayerNormalization(
                ids, types, words, places, segments, gamma, beta, mask)
            a = com.microsoft.Attention <num_heads = 2> (x, wqkv, bqkv, ends)
            h = MatMul(a, w)
            y = com.microsoft.SkipLayerNormalization(h, x, k, k)
        }""",
        '"": 18, "com.microsoft": 1',
        **_weights(words=(50, 32), places=(200, 32), segments=(2, 32), gamma=[32], beta=[32]),
        **_weights(wqkv=(32, 96), bqkv=[96], w=(32, 32), k=[32]),
    )


def recurrent():
    return model_of(
        """g (float[t, n, 12] x) => (float[2, n, 5] y) {
            all, last = LSTM <hidden_size = 16, direction = "bidirectional"> (x, w, r, b)
            y = MatMul(last, wo)
        }""",
        **_weights(w=(2, 64, 12), r=(2, 64, 16), b=(2, 128), wo=(16, 5)),
    )


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, model):
        shape = [dim.dim_value or 4 for dim in model.graph.input[0].type.tensor_type.shape.dim]
        self._feeds = ({"x": normal(*shape, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self._feeds, None)


def statically_quantized(model, folder, form, activations="QUInt8", weights="QInt8", **options):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "static.onnx",
        _Calibration(model),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        **options,
    )
    return onnx.load(folder / "static.onnx")


def dynamically_quantized(model, folder, weights="QInt8", **options):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(
        folder / "float.onnx",
        folder / "dynamic.onnx",
        weight_type=quantization.QuantType[weights],
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        **options,
    )
    return onnx.load(folder / "dynamic.onnx")


def saved_by_runtime(model, folder, level="ORT_ENABLE_EXTENDED"):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "saved.onnx")
