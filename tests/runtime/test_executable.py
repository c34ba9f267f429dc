"""Calling compiled code: inputs, outputs, weights and errors."""

import numpy as np
import pytest

from satura.codegen import compile_program
from satura.ir import ops
from satura.ir.errors import InputError, LoadError, OptionError
from satura.ir.target import host
from satura.ir.target.files import resolve_target
from satura.ir.target.presets import PRESETS
from satura.runtime import Executable, place_weights
from satura.runtime.memory import addresses
from support.loop_programs import PICKED, ROWS, TABLE, lookup_ids, lookup_program, matmul_kernel
from support.native import build, program_of


@pytest.fixture(scope="module")
def lookup():
    return build(lookup_program())


@pytest.mark.parametrize("bad", [-1, ROWS, 1 << 62])
def test_a_fault_names_its_node_and_spoils_no_later_run(lookup, bad):
    ids = lookup_ids()
    with pytest.raises(InputError, match="an index is out of range in '/embed'"):
        lookup.run([np.where(np.arange(PICKED) == 30, bad, ids)])
    np.testing.assert_allclose(lookup.run([ids])[0], np.tanh(TABLE[ids]), rtol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "expected 1 inputs, not 0"),
        ([lookup_ids()] * 2, "expected 1 inputs, not 2"),
        ([lookup_ids()[1:]], r"'ids' must be int64 of shape \(37,\), not int64 of shape \(36,\)"),
        ([lookup_ids().astype(np.int32)], "not int32"),
        ([lookup_ids().astype(">i8")], "not >i8"),
    ],
)
def test_wrong_inputs_are_refused(lookup, inputs, message):
    with pytest.raises(InputError, match=message):
        lookup.run(inputs)


def test_inputs_may_be_strided_misaligned_or_read_only(lookup):
    ids = lookup_ids()
    misaligned = np.frombuffer(b"\0" + ids.tobytes(), np.int64, offset=1)
    for view in ids.repeat(2)[::2], ids[::-1], misaligned, np.broadcast_to(ids[0], PICKED):
        np.testing.assert_allclose(lookup.run([view])[0], np.tanh(TABLE[view]), rtol=1e-6)


def test_a_profile_has_a_time_for_each_call(lookup):
    times = lookup.profile([lookup_ids()])
    assert [call.kernel for call in lookup.code.calls] == ["gather", "activation"]
    assert len(times) == 2 and min(times) > 0


def test_large_outputs_reuse_only_memory_that_nobody_holds():
    executable = build(program_of(matmul_kernel(m=600, k=2, n=64), 3))

    def run(bias):
        zeros = [np.zeros(shape, np.float32) for shape in ((600, 2), (4, 2, 16))]
        return executable.run([*zeros, np.full(64, bias, np.float32)])[0]

    whole, view, dropped = run(1), run(2)[5:].T, run(3).ctypes.data
    latest = run(4)
    assert latest.ctypes.data == dropped
    assert (whole == 1).all() and (view == 2).all() and (latest == 4).all()
    assert latest.flags.writeable


def test_weights_are_aligned_read_only_and_shared():
    table = ops.constant(TABLE)
    transposed = ops.Folded(ops.Transpose((1, 0))(table))()
    first = place_weights([ops.constant(np.uint8([7])), transposed, ops.constant(np.ones((0, 3)))])
    second = place_weights([table, transposed, table])
    assert second[1] is first[1] and second[0] is second[2]
    np.testing.assert_array_equal(first[1], TABLE.T)
    for weight in first[:2] + second:
        assert weight.ctypes.data % 64 == 0
        assert weight.flags.c_contiguous and not weight.flags.writeable


def test_other_weights_are_refused(lookup):
    for weights in lookup.weights[:1], lookup.weights[::-1]:
        with pytest.raises(LoadError, match="not those that the code was compiled for"):
            Executable(lookup.code, weights)


@pytest.mark.parametrize("threads", [0, -2, 1025, 2.5, "2"])
def test_a_bad_thread_count_is_refused(lookup, threads):
    with pytest.raises(OptionError, match="threads must be"):
        Executable(lookup.code, lookup.weights, threads)


def test_code_for_another_cpu_is_refused(lookup, monkeypatch):
    foreign = next(t for t in PRESETS.values() if t.triple != lookup.code.target.triple)
    with pytest.raises(LoadError, match=f"the code is for {foreign.triple}"):
        Executable(compile_program(lookup_program(), foreign), lookup.weights)

    lost = max(resolve_target("host").features)
    monkeypatch.setattr(host, "features", lambda: lookup.code.target.features - {lost})
    with pytest.raises(LoadError, match=f"this CPU lacks {lost}"):
        Executable(lookup.code, lookup.weights)


def test_addresses_are_those_that_numpy_gives():
    whole = np.arange(24.0).reshape(4, 6)
    arrays = [whole, whole[1:], whole[2, 3, ...], np.frombuffer(b"abcd", np.uint8), whole[:0]]
    arrays.append(np.ma.masked_array(whole[3]))
    assert addresses(arrays) == [x.ctypes.data for x in arrays]
