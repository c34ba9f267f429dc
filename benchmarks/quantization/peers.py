"""ONNX Runtime's own quantizers, each with the settings that its documentation starts from."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Any]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Any:
        return next(self._samples, None)


def dynamic(source: Path, result: Path, samples: Sequence[Any]) -> None:
    quantization.quant_pre_process(source, result, skip_symbolic_shape=True)
    quantization.quantize_dynamic(result, result)


def static(source: Path, result: Path, samples: Sequence[Any], per_channel: bool = False) -> None:
    model = onnx.load(source)
    if per_channel and all(x.version < 13 for x in model.opset_import if not x.domain):
        model = onnx.version_converter.convert_version(model, 13)
    quantization.quant_pre_process(model, result, skip_symbolic_shape=True)
    quantization.quantize_static(result, result, _Reader(samples), per_channel=per_channel)


def four_bits(source: Path, result: Path, samples: Sequence[Any]) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, result)


def make_exact(path: Path) -> None:
    """Moves the weights of integer products to uint8, where the same products cannot saturate."""
    model = onnx.load(path)
    products = (x for x in model.graph.node if x.op_type in ("MatMulInteger", "ConvInteger"))
    names = {name for node in products for name in node.input[1::2]}
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            moved = onnx.numpy_helper.to_array(tensor).astype("int16") + 128
            tensor.CopyFrom(onnx.numpy_helper.from_array(moved.astype("uint8"), tensor.name))
    onnx.save(model, path)
