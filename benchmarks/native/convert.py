"""Quantizes and fuses some of export.py's models with ONNX Runtime's tools, for compare.py.

    pip install onnx_ir sympy torch
    python benchmarks/native/convert.py FOLDER DESTINATION

The results are for timing: each is calibrated on its one input.
"""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer


class _Sample(quantization.CalibrationDataReader):
    def __init__(self, model: Path) -> None:
        self._left = [dict(np.load(model.with_suffix(".inputs.npz")))]

    def get_next(self) -> Any:
        return self._left.pop() if self._left else None


def in_bytes(source: Path, result: Path) -> None:
    quantization.quant_pre_process(source, result, skip_symbolic_shape=True)
    quantization.quantize_static(result, result, _Sample(source), per_channel=True)


def in_four_bits(source: Path, result: Path) -> None:
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, result)


def in_halves(source: Path, result: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), result)


def fused(source: Path, result: Path) -> None:
    optimizer.optimize_model(str(source), opt_level=0).save_model_to_file(str(result))


#: Each name is that of its source, a hyphen and a word.
CONVERSIONS: dict[str, Callable[[Path, Path], None]] = {
    "minilm-fp16": in_halves,
    "minilm-fused": fused,
    "minilm-q4": in_four_bits,
    "mobilenetv2-qdq": in_bytes,
    "resnet50-qdq": in_bytes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("destination", type=Path)
    arguments = parser.parse_args()
    arguments.destination.mkdir(parents=True, exist_ok=True)
    for name, convert in CONVERSIONS.items():
        source = arguments.folder / f"{name.rpartition('-')[0]}.onnx"
        convert(source, result := arguments.destination / f"{name}.onnx")
        shutil.copyfile(source.with_suffix(".inputs.npz"), result.with_suffix(".inputs.npz"))
        print("converted", name)


if __name__ == "__main__":
    main()
