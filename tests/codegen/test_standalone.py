"""The shared library, the object file and the header, used from C."""

import ctypes
import dataclasses
import os
import platform
import re
import subprocess
import threading

import numpy as np
import pytest

from satura.ir.dtypes import DType
from satura.ir.loops.program import Place, Program, Repeat, Space
from satura.ir.ops import UnaryFn
from satura.ir.target.presets import PRESETS
from satura.ir.types import TensorType
from satura.runtime.memory import allocate
from support.c_programs import CProgram, save_standalone
from support.loop_programs import PICKED, ROWS, TABLE, WIDTH, lookup_ids, lookup_program
from support.programs import require

OK, INVALID_ARGUMENT, UNSUPPORTED_CPU, UNREADABLE, DAMAGED, _, BUSY = range(7)
INDEX_OUT_OF_RANGE = 16
OUTPUT = [TensorType(DType.F32, (PICKED, WIDTH))]
AWKWARD_NAME = 'a"b\\n */ ??/ $x %s \n#error é1'

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates other x86 CPUs")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standalone")
    save_standalone(folder, lookup_program(input_name=AWKWARD_NAME))
    return folder


@pytest.fixture(scope="module")
def program(folder):
    return CProgram(folder)


def pointers(*arrays):
    return (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))


def created(folder, threads):
    library, context = ctypes.CDLL(str(folder / "model.so")), ctypes.c_void_p()
    assert (
        library.satura_create(bytes(folder / "weights.bin"), threads, ctypes.byref(context)) == OK
    )
    return library, context


@pytest.mark.parametrize("target", ["host", "aarch64-neon"])
@pytest.mark.parametrize(("artifact", "libraries"), [("model.so", []), ("model.o", ["-lm"])])
def test_a_c_program_gets_the_right_answers(tmp_path, target, artifact, libraries):
    save_standalone(tmp_path, lookup_program(UnaryFn.ATAN), target)
    program = CProgram(tmp_path, target, artifact, libraries)
    for threads in 0, 1, 3:
        (y,) = program.outputs([lookup_ids()], OUTPUT, threads=threads)
        np.testing.assert_allclose(y, np.arctan(TABLE[lookup_ids()]), rtol=1e-6)


def test_the_library_needs_only_libc_and_exports_only_the_interface(folder):
    command = [require("readelf"), "--all", "--wide", folder / "model.so"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not listing.stderr
    assert re.findall(r"NEEDED.*\[(.*)\]", listing.stdout) == ["libc.so.6"]
    header = (folder / "model.h").read_text()
    functions, tables = (
        re.findall(r"(satura_\w+)\(", header),
        re.findall(r"(\w+s)\[\] = {\n", header),
    )
    assert re.findall(r"GLOBAL DEFAULT +\d+ (\w+)", listing.stdout) == functions + tables


def test_tensor_names_stay_text_in_the_header(program):
    assert program.run([lookup_ids()]).stderr.decode() == AWKWARD_NAME + "\n"


def test_an_index_out_of_range_is_an_error_code(program):
    done = program.run([np.full(PICKED, ROWS)])
    assert done.returncode == INDEX_OUT_OF_RANGE
    assert b"an index is out of range" in done.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
    ],
    ids=["empty", "short", "long", "one bit"],
)
def test_damaged_weights_are_an_error_code(folder, program, damage):
    (folder / "damaged.bin").write_bytes(damage((folder / "weights.bin").read_bytes()))
    assert program.run([lookup_ids()], weights="damaged.bin").returncode == DAMAGED


@pytest.mark.parametrize("path", ["absent.bin", "."])
def test_unreadable_weights_are_an_error_code(program, path):
    assert program.run([lookup_ids()], weights=path).returncode == UNREADABLE


@pytest.mark.parametrize(
    ("target", "extra", "cpu", "status"),
    [
        pytest.param("x86-64-avx512", (), "Haswell", UNSUPPORTED_CPU, marks=on_x86),
        pytest.param("x86-64-avx2", (), "Nehalem", UNSUPPORTED_CPU, marks=on_x86),
        pytest.param("x86-64-avx2", (), "Haswell,-xsave", UNSUPPORTED_CPU, marks=on_x86),
        pytest.param("x86-64-avx2", (), "Haswell", OK, marks=on_x86),
        ("aarch64-neon", ("dotprod",), "cortex-a53", UNSUPPORTED_CPU),
        ("aarch64-neon", ("i8mm",), "neoverse-n1", UNSUPPORTED_CPU),
        ("aarch64-neon", (), "cortex-a53", OK),
    ],
)
def test_the_cpu_is_checked(tmp_path, target, extra, cpu, status):
    target = dataclasses.replace(PRESETS[target], features=PRESETS[target].features | set(extra))
    save_standalone(tmp_path, lookup_program(), target)
    assert CProgram(tmp_path, target).run([lookup_ids()], cpu=cpu).returncode == status


def test_bad_arguments_are_error_codes(folder):
    library, context = created(folder, 1)
    path, other = bytes(folder / "weights.bin"), ctypes.c_void_p(1)
    for arguments in (None, 1), (path, -1), (path, 1025):
        assert library.satura_create(*arguments, ctypes.byref(other)) == INVALID_ARGUMENT
        assert other.value is None
    assert library.satura_create(path, 1, None) == INVALID_ARGUMENT

    ids, y = lookup_ids(), np.empty((PICKED, WIDTH), np.float32)
    assert library.satura_run(None, pointers(ids), pointers(y)) == INVALID_ARGUMENT
    assert library.satura_run(context, None, pointers(y)) == INVALID_ARGUMENT
    assert library.satura_run(context, pointers(ids), (ctypes.c_void_p * 1)()) == INVALID_ARGUMENT
    assert library.satura_run(context, pointers(ids), pointers(y)) == OK

    library.satura_status_message.restype = ctypes.c_char_p
    assert {library.satura_status_message(n) for n in (-1, 9, 999)} == {b"unknown status"}
    library.satura_free(context)
    library.satura_free(None)


def test_weights_can_be_lent_from_memory(folder):
    library, context = ctypes.CDLL(str(folder / "model.so")), ctypes.c_void_p()
    data = np.fromfile(folder / "weights.bin", np.uint8)
    weights = allocate(data.size)
    weights[:] = data

    def create(offset, size):
        address = ctypes.c_void_p(weights.ctypes.data + offset)
        size = ctypes.c_size_t(size)
        return library.satura_create_from_memory(address, size, 1, ctypes.byref(context))

    assert create(8, data.size) == INVALID_ARGUMENT
    assert create(0, data.size - 64) == DAMAGED
    assert create(0, data.size) == OK
    ids, y = lookup_ids(), np.empty((PICKED, WIDTH), np.float32)
    assert library.satura_run(context, pointers(ids), pointers(y)) == OK
    library.satura_free(context)
    np.testing.assert_allclose(y, np.tanh(TABLE[ids]), rtol=1e-6)
    np.testing.assert_array_equal(weights, data)


def test_the_default_threads_follow_the_affinity_mask(folder):
    allowed, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
    os.sched_setaffinity(0, {min(allowed)})
    try:
        contexts = [created(folder, threads) for threads in (0, 3)]
    finally:
        os.sched_setaffinity(0, allowed)
    assert len(set(os.listdir("/proc/self/task")) - before) == 0 + 2
    for library, context in contexts:
        library.satura_free(context)


def test_a_context_in_use_is_busy(tmp_path):
    waits = Repeat(Place(Space.INPUT, 0), ())
    save_standalone(tmp_path, Program((("go", TensorType(DType.BOOL, ())),), (), (), (waits,), 0))
    library, context = created(tmp_path, 1)
    flag, statuses = np.array(True), []

    def run():
        statuses.append(library.satura_run(context, pointers(flag), None))
        flag[...] = False  # the call that was refused releases the other

    other = threading.Thread(target=run)
    other.start()
    run()
    other.join()
    library.satura_free(context)
    assert statuses == [BUSY, OK]
