"""The loop IR's printer, verifier and interpreter."""

import dataclasses
import textwrap

import numpy as np
import pytest

from satura.ir.dtypes import DType
from satura.ir.errors import InputError, InvalidIRError
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.index import Index
from satura.ir.loops.interpreter import interpret_program
from satura.ir.loops.kernel_verifier import verify_kernel
from satura.ir.loops.program import Allocation, Place, Space
from satura.ir.loops.syntax import Fn, Let, Literal, Name, VectorType
from satura.ir.loops.text import expression_text, kernel_text, program_text
from satura.ir.loops.verifier import verify_program
from support.loop_programs import ROWS, TABLE, lookup_ids, lookup_program, matmul_kernel
from support.native import program_of

F32 = VectorType(DType.F32)
ONE = Literal(1, F32)
LANE = Index.lane(4)


def kernel_of(body):
    b = Builder()
    body(b, b.parameter("x", DType.F32, (8,)))
    return b.finish("k")


def test_a_kernel_prints_its_tiling_and_its_vectors():
    assert kernel_text(matmul_kernel()) == textwrap.dedent("""\
        kernel matmul_bias_relu(a: f32[12,64], w: f32[2,64,16], bias: f32[32]) -> out: f32[12,32]
          parallel jo in 0..2:
            for io in 0..2:
              local acc: f32x16[6] = 0.0
              for k in 0..64:
                unroll i in 0..6:
                  acc[i] = fma(splat(a[6*io + i, k]), w[jo, k, 0:+16], acc[i])
              unroll i_2 in 0..6:
                out[6*io + i_2, 16*jo:+16] = max(acc[i_2] + bias[16*jo:+16], 0.0)
        """)


def test_a_program_prints_its_plan_and_quotes_names():
    lines = program_text(lookup_program(input_name='a\n"b')).splitlines()
    assert '  input0 "a\\n\\"b": i64[37]' in lines
    assert "    arena+64: 2960 bytes, calls 0 to 1" in lines
    assert '    0: gather(ids=input0, table=weight1, out=arena+64)  # 1.5 us, "/embed"' in lines


def test_expressions_print_their_order_strides_and_masks():
    x, buffer = Name("x", F32), Builder().parameter("a", DType.F32, (8,))
    assert expression_text(ex.mul(ex.add(x, 1), ex.div(x, 2))) == "(x + 1.0) * (x / 2.0)"
    strided = ex.read(buffer, 2 * LANE, 4, ex.less(ex.position(LANE, 4), 3))
    assert expression_text(strided) == "a[2*lane for 4 lanes if i64x4(lane) < 3]"


def escapes_its_block(b, x):
    with b.loop("i", 2) as i:
        value = b.let(ex.read(x, i))
    b.write(x, 0, value)


def is_captured_by_a_task(b, x):
    value = b.let(ex.read(x, 0))
    with b.parallel("i", 2) as i:
        b.write(x, i, value)


def nests_tasks(b, x):
    with b.parallel("i", 2), b.parallel("j", 2) as j:
        b.write(x, j, ONE)


def picks_a_slot_at_run_time(b, x):
    registers = b.local("r", ONE, 2)
    with b.loop("i", 2) as i:
        b.assign(registers[i], ONE)


def reuses_a_counter(b, x):
    with b.loop("i", 2) as i:
        pass
    b.write(x, i, ONE)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (escapes_its_block, r"at `x\[0\] = t`: no f32 named t is visible"),
        (is_captured_by_a_task, "no f32 named t is visible"),
        (nests_tasks, "cannot be nested"),
        (picks_a_slot_at_run_time, "slot i is not constant"),
        (reuses_a_counter, "no counter or i64 named i"),
        (lambda b, x: b.emit(Let("x", ONE)), "the name x is taken"),
        (lambda b, x: b.assign(b.local("r", ONE)[1], ONE), "r has no slot 1"),
        (lambda b, x: b.write(x, 0, ex.position(0)), "x holds f32, not i64"),
        (lambda b, x: b.write(x, LANE, ONE), "varies by lane"),
        (lambda b, x: b.let(ex.read(x, LANE, 4, ex.less(ONE, 2))), "expected boolx4, found bool"),
        (lambda b, x: b.let(ex.add(ONE, ex.splat(ONE, 4))), r"add does not map \(f32, f32x4\)"),
        (lambda b, x: b.let(ex.add(ex.convert(ONE, DType.F16), 1)), "add does not map"),
        (lambda b, x: b.let(ex.apply(Fn.XOR, ONE, ONE)), "xor does not map"),
        (lambda b, x: b.let(ex.add(ex.convert(ONE, DType.U8), 256)), "u8 cannot hold 256"),
        (lambda b, x: b.let(ex.shuffle(ONE, ONE, [2])), "a pick names no lane"),
    ],
)
def test_the_verifier_names_what_is_wrong_with_a_kernel(body, message):
    with pytest.raises(InvalidIRError, match=f"kernel k.*{message}"):
        verify_kernel(kernel_of(body))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([(Space.ARENA, 0)], "expected 2 arguments"),
        ([(Space.ARENA, 0), (Space.ARENA, 64)], "out is written and overlaps x"),
        ([(Space.ARENA, 128), (Space.OUTPUT, 0)], "2960 bytes do not fit at arena 128"),
        ([(Space.ARENA, 2), (Space.OUTPUT, 0)], "x is misaligned"),
        ([(Space.ARENA, 0), (Space.OUTPUT, 1)], "there is no output 1"),
        ([(Space.ARENA, 0), (Space.WEIGHT, 1)], "out is a read-only weight"),
    ],
)
def test_the_verifier_names_what_is_wrong_with_a_call(arguments, message):
    program = lookup_program()
    call = dataclasses.replace(program.steps[1], arguments=tuple(Place(*x) for x in arguments))
    with pytest.raises(InvalidIRError, match=f"call 0 of activation: {message}"):
        verify_program(dataclasses.replace(program, steps=(call,)))


def test_allocations_may_overlap_only_one_after_the_other():
    def planned(*allocations):
        return dataclasses.replace(lookup_program(), allocations=allocations)

    verify_program(planned(Allocation(0, 100, 0, 0), Allocation(64, 100, 1, 1)))
    with pytest.raises(InvalidIRError, match="overlap while both are live"):
        verify_program(planned(Allocation(0, 100, 0, 1), Allocation(64, 100, 1, 1)))


def test_the_interpreter_agrees_with_numpy():
    rng = np.random.default_rng(0)
    a, w, bias = (rng.standard_normal(s, np.float32) for s in ((12, 8), (2, 8, 16), (32,)))
    (y,) = interpret_program(program_of(matmul_kernel(k=8), 3), [a, w, bias])
    np.testing.assert_allclose(y, np.maximum(a @ np.hstack(w) + bias, 0), atol=1e-5)

    (y,) = interpret_program(lookup_program(), [lookup_ids()])
    np.testing.assert_allclose(y, np.tanh(TABLE[lookup_ids()]), rtol=1e-6)
    with pytest.raises(InputError, match="out of range"):
        interpret_program(lookup_program(), [lookup_ids() + ROWS])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda b, x: b.let(ex.read(x, LANE + 5, 4)), r"reaches \[5, 6, 7, 8\]"),
        (lambda b, x: b.write(x, -1, ONE), r"reaches \[-1\]"),
        (lambda b, x: b.write(x, b.index(ex.position(5), 0, 3), ONE), r"said to lie in \[0, 3\]"),
    ],
)
def test_the_interpreter_finds_what_native_code_would_do_in_silence(body, message):
    with pytest.raises(InvalidIRError, match=message):
        interpret_program(program_of(kernel_of(body), 0), [])
