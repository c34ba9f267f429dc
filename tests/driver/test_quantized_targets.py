"""Quantized layers on every kind of CPU: the instruction that each has, and the same answers.

What this machine cannot run goes through QEMU, or where that lacks the instructions, through the
loop IR's interpreter.
"""

import numpy as np
import pytest

from satura.codegen import assembly_text
from satura.ir.interpreter import interpret
from satura.ir.loops.interpreter import interpret_program
from satura.ir.target.features import Architecture
from satura.ir.target.presets import PRESETS
from satura.lowering import NativeCost, lower
from satura.onnx_io import import_graph, load_model
from satura.rewrites import extract, for_native_code, load_rules, saturate
from satura.runtime import why_not_runnable
from support.c_programs import run_emulated
from support.expansions import assert_outputs
from support.native import run_program
from support.portable import model_of

BLOCKS = "K = 64, N = 12, block_size = 32"
LAYERS = f"""g (uint8[1,24,5,6] image, float[3,64] rows, float[1,64] row)
    => (int32[] a, int32[] b, int32[] c, float[] d, float[] e, float[] f) {{
    zero = Constant<value = uint8 {{77}}>()
    a = ConvInteger<pads = [1, 0, 0, 1], strides = [2, 1]>(image, filters, zero)
    b = ConvInteger<pads = [1, 1, 1, 1], group = 24>(image, taps, zero)
    shape = Constant<value = int64[2] {{15, 48}}>()
    flat = Reshape(image, shape)
    c = MatMulInteger(flat, matrix, zero)
    d = com.microsoft.MatMulNBits<{BLOCKS}, accuracy_level = 4>(rows, nibbles, scales)
    e = com.microsoft.MatMulNBits<{BLOCKS}, accuracy_level = 4, bits = 8>(row, codes, scales)
    f = com.microsoft.MatMulBnb4<{BLOCKS}, quant_type = 1>(row, nibbles, scales)
}}"""
INSTRUCTIONS = {
    "x86-64-avx2": ["vpmaddubsw"],
    "x86-64-avx512": ["vpmaddubsw"],
    "x86-64-sierraforest": ["{vex}\tvpdpbusd"],
    "x86-64-icelake": ["vpdpbusd"],
    "x86-64-zen5": ["vpdpbusd"],
    "aarch64-neon": ["saddlp"],
    "aarch64-graviton2": ["\tsdot"],
    "aarch64-graviton3": ["usdot", "usmmla"],
}


def layers():
    rng = np.random.default_rng(0)
    signed = {"filters": (16, 24, 2, 3), "taps": (24, 1, 3, 3), "matrix": (48, 20)}
    values = {
        name: rng.normal(0, 25, x).clip(-128, 127).astype(np.int8) for name, x in signed.items()
    }
    values["nibbles"], values["codes"] = (
        rng.integers(0, 256, (12, 2, n), np.uint8) for n in (16, 32)
    )
    values["scales"] = rng.standard_normal((12, 2), np.float32) / 100
    model = model_of(LAYERS, **values)
    model.opset_import.add(domain="com.microsoft", version=1)
    floats = (rng.standard_normal((rows, 64), np.float32) for rows in (3, 1))
    graph = for_native_code(import_graph(load_model(model)))
    return graph, [rng.integers(0, 256, (1, 24, 5, 6), np.uint8), *floats]


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_target_uses_its_instructions_and_gives_the_same_answers(name, tmp_path):
    (graph, inputs), target = layers(), PRESETS[name]
    program = lower(
        extract(saturate(graph, load_rules(), target), NativeCost(target)).graph, target
    )
    listing = assembly_text(program, target)
    assert [x for x in INSTRUCTIONS[name] if x not in listing] == []
    if not why_not_runnable(target):
        outputs = run_program(program, inputs, target)
    elif Architecture.of(target.triple) is Architecture.AARCH64:
        outputs = run_emulated(tmp_path, program, inputs, target)
    else:
        outputs = interpret_program(program, inputs)
    assert_outputs(outputs, interpret(graph, inputs), 1e-4)
