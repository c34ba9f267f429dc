"""The library as the loader and the linker see it, and calls that only a host program can make."""

import ctypes
import subprocess
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

import satura
from support.c_programs import CProgram
from support.programs import require
from support.results import model_of

OK, INVALID_ARGUMENT, BUFFER_TOO_SMALL = 0, 1, 8
#: The functions whose symbols are not weak.
STRONG = "create", "create_from_memory", "run", "free", "status_message"

DYNAMIC = model_of(
    """g (float[n, 2] x) => (float[m, 2] twice, int64[2, ?] found) {
        twice = Concat<axis = 0>(x, x)
        found = NonZero(x)
    }"""
)
FIXED = model_of("g (float[3] x, float s) => (float[3] y) { y = Mul(x, s) }")
X = np.float32([[1, 0], [3, 4]])

#: Prints the tables of the header, then those of the library.
PRINT_TABLES = r"""
#include <dlfcn.h>
#include <stdio.h>
#include "model.h"

static void print(const satura_tensor *tensor, const char *const *const *names) {
  for (; tensor->name; tensor++, names++) {
    printf("%s %d %d", tensor->name, (int)tensor->type, (int)tensor->bytes);
    for (int axis = 0; axis < tensor->rank; axis++) {
      if (tensor->shape[axis] == SATURA_DYNAMIC) printf(" <%s>", (*names)[axis]);
      else if (!(*names)[axis]) printf(" %d", (int)tensor->shape[axis]);
    }
    puts("");
  }
}

int main(void) {
  void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
  print(satura_inputs, satura_input_dim_names);
  print(satura_outputs, satura_output_dim_names);
  print(dlsym(library, "satura_inputs"), dlsym(library, "satura_input_dim_names"));
  print(dlsym(library, "satura_outputs"), dlsym(library, "satura_output_dim_names"));
}
"""


class Value(ctypes.Structure):
    _fields_ = ("data", c_void_p), ("bytes", c_size_t), ("rank", c_int), ("shape", POINTER(c_int64))


class Buffer(ctypes.Structure):
    _fields_ = ("data", c_void_p), ("bytes", c_size_t)


class Opened:
    """A library and a context of it."""

    def __init__(self, folder):
        self.library, self.context = ctypes.CDLL(str(folder / "model.so")), c_void_p()
        self.library.satura_last_error.restype = c_char_p
        weights = bytes(folder / "weights.bin")
        assert self.library.satura_create(weights, 1, ctypes.byref(self.context)) == OK
        self.outputs = (Value * 2)()

    def infer(self, value, *buffers):
        """The status and the message."""
        buffers = (Buffer * 2)(*(Buffer(x.ctypes.data, x.nbytes) for x in buffers))
        arguments = ctypes.byref(value) if value else None, buffers, self.outputs
        status = self.library.satura_infer_into(self.context, *arguments)
        return status, self.library.satura_last_error(self.context).decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.satura_free(self.context)


def value_of(x):
    return Value(x.ctypes.data, x.nbytes, x.ndim, (c_int64 * x.ndim)(*x.shape))


def saved(model, folder, target="host"):
    satura.optimize(model, target=target).save(folder)
    return folder


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    return saved(DYNAMIC, tmp_path_factory.mktemp("dynamic"))


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return saved(FIXED, tmp_path_factory.mktemp("fixed"))


@pytest.mark.parametrize("target", ["host", "aarch64-neon"])
@pytest.mark.parametrize(
    ("model", "tables"),
    [
        (DYNAMIC, "x 1 0 <n> 2\ntwice 1 0 <m> 2\nfound 7 0 2 <>\n"),
        (FIXED, "x 1 12 3\ns 1 4\ny 1 12 3\n"),
    ],
    ids=["dynamic", "fixed"],
)
def test_dlsym_finds_the_tables_of_the_header(tmp_path, target, model, tables):
    class Printer(CProgram):
        source = tmp_path / "print.c"

    Printer.source.write_text(PRINT_TABLES)
    folder = saved(model, tmp_path / "out", target)
    program = Printer(folder, target, "model.o", [f'-DLIBRARY="{folder}/model.so"', "-ldl"])
    text = program.run([]).stdout.decode()
    assert text == 2 * tables


def test_the_header_is_cpp_too(dynamic):
    command = [require("g++"), "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++", "-"]
    source = f'#include "{dynamic}/model.h"\n'
    assert subprocess.run(command, input=source.encode()).returncode == 0


def test_a_program_with_a_run_path_runs_from_any_folder_and_can_be_moved(tmp_path):
    saved(FIXED, tmp_path / "built/out")
    flags = "-Iout", "-Lout", "-l:model.so", "-Wl,-rpath,$ORIGIN/out", "-o", "main"
    subprocess.run([require("gcc"), CProgram.source, *flags], cwd=tmp_path / "built", check=True)
    moved = (tmp_path / "built").rename(tmp_path / "moved")
    command, inputs = [moved / "main", moved / "out/weights.bin", "1"], np.float32([1, 2, 3, 2])
    output = subprocess.check_output(command, cwd="/", input=inputs.tobytes())
    assert np.frombuffer(output, np.float32).tolist() == [2, 4, 6]


def test_two_objects_link_when_the_strong_symbols_are_renamed(dynamic, fixed, tmp_path):
    renames = [f"--redefine-sym=satura_{name}=other_{name}" for name in STRONG]
    other = tmp_path / "other.o"
    subprocess.run([require("objcopy"), *renames, dynamic / "model.o", other], check=True)
    program = CProgram(fixed, artifact="model.o", libraries=[other])
    assert program.run([np.float32([1, 2, 3, 2])]).stdout == np.float32([2, 4, 6]).tobytes()


def test_the_context_of_another_model_is_refused(dynamic, fixed):
    with Opened(dynamic) as ours, Opened(fixed) as theirs:
        arguments = ctypes.byref(value_of(X)), ours.outputs
        for context in theirs.context, None:
            assert ours.library.satura_infer(context, *arguments) == INVALID_ARGUMENT
            assert b"another model" in ours.library.satura_last_error(context)


def test_bad_pointers_are_refused(dynamic):
    shapeless, misaligned = value_of(X), value_of(X)
    shapeless.shape = None
    misaligned.data += 2
    with Opened(dynamic) as model:
        for value, words in (None, "are null"), (shapeless, "null shape"), (misaligned, "of 4"):
            status, error = model.infer(value)
            assert status == INVALID_ARGUMENT and words in error
        assert model.infer(value_of(X)) == (OK, "")


def test_buffers_must_be_large_enough_and_apart_from_the_inputs(dynamic):
    twice, found = np.zeros((4, 2), np.float32), np.zeros((2, 3), np.int64)
    with Opened(dynamic) as model:
        status, error = model.infer(value_of(X), twice[:3])
        assert status == BUFFER_TOO_SMALL and "output 'twice' has shape [4, 2]" in error
        status, error = model.infer(value_of(X), twice, found[:1])
        assert status == BUFFER_TOO_SMALL and "output 'found' has shape [2, 3]" in error
        status, error = model.infer(value_of(twice[2:]), twice)
        assert status == INVALID_ARGUMENT and "input 'x' overlaps" in error
        assert model.infer(value_of(X), twice, found) == (OK, "")
    np.testing.assert_array_equal(twice, np.vstack([X, X]))
    np.testing.assert_array_equal(found, np.nonzero(X))


def test_an_output_of_the_run_before_the_last_is_refused(dynamic):
    with Opened(dynamic) as model:
        model.infer(value_of(X))
        old = Value.from_buffer_copy(model.outputs[0])
        assert model.infer(old) == (OK, "")
        status, error = model.infer(old)
    assert status == INVALID_ARGUMENT and "input 'x' is an output that has expired" in error


def test_freeing_a_context_returns_its_arenas(dynamic):
    def is_mapped(address):
        ranges = (x.split()[0].split("-") for x in Path("/proc/self/maps").read_text().splitlines())
        return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

    x = np.ones((1 << 20, 2), np.float32)
    with Opened(dynamic) as model:
        model.infer(value_of(x))
        address = model.outputs[0].data
        assert is_mapped(address)
    assert not is_mapped(address)
