"""The thread pool: every task runs once, whoever else is calling, sleeping or forking."""

import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.program import Place, Program, Repeat, Space
from satura.ir.loops.syntax import Literal, VectorType
from satura.ir.types import TensorType
from support.loop_programs import TABLE, lookup_ids, lookup_program
from support.native import build, program_of
from support.servers import wait_until


def threads_alive():
    return set(os.listdir("/proc/self/task"))


def is_asleep(thread):
    return Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def looks_up(executable, seed):
    ids = lookup_ids(seed)
    return np.allclose(executable.run([ids])[0], np.tanh(TABLE[ids]), rtol=1e-6)


def counting_program(tasks, rounds):
    """In each round, each task adds one to its own cell."""
    b = Builder()
    cells = b.parameter("cells", DType.I64, (tasks,))
    with b.loop("cell", tasks) as cell:
        b.write(cells, cell, Literal(0, VectorType(DType.I64)))
    with b.loop("round", rounds), b.parallel("task", tasks) as task:
        b.write(cells, task, ex.add(ex.read(cells, task), 1))
    return program_of(b.finish("count"), 0)


@pytest.mark.parametrize("threads", [1, 2, 3, 17])
@pytest.mark.parametrize("tasks", [2, 5, 100])
def test_every_task_runs_exactly_once(threads, tasks):
    executable = build(counting_program(tasks, rounds=2000), threads=threads)
    assert executable.run([])[0].tolist() == [2000] * tasks


def test_many_threads_call_one_executable():
    executable = build(lookup_program(), threads=3)
    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(lambda seed: looks_up(executable, seed), range(800)))


def test_callers_that_contend_for_the_pool_lose_no_task():
    executable = build(counting_program(7, rounds=5000), threads=2)
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: executable.run([])[0].tolist(), range(12)))
    assert results == [[5000] * 7] * 12


def test_the_gil_is_released_during_a_run():
    """The program spins until another Python thread clears its flag."""
    waits = Repeat(Place(Space.INPUT, 0), ())
    executable = build(Program((("go", TensorType(DType.BOOL, ())),), (), (), (waits,), 0))
    flag = np.array(True)
    threading.Timer(0.02, flag.fill, [False]).start()
    executable.run([flag])
    assert not flag


def test_workers_are_shared_sleep_when_idle_and_end_with_their_last_user():
    before = threads_alive()
    first, second = (build(lookup_program(), threads=6) for _ in range(2))
    assert looks_up(first, 0) and looks_up(second, 1)
    workers = threads_alive() - before
    assert len(workers) == 5
    wait_until(lambda: all(map(is_asleep, workers)), "the workers to sleep")

    del first  # whose code the workers run
    gc.collect()
    assert looks_up(second, 2)
    del second
    gc.collect()
    wait_until(lambda: not workers & threads_alive(), "the workers to end")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_workers_of_its_own():
    executable = build(lookup_program(), threads=3)
    assert looks_up(executable, 0)
    child = os.fork()
    if not child:
        succeeded = False
        try:
            before = threads_alive()
            succeeded = looks_up(executable, 1) and len(threads_alive() - before) == 2
            del executable
        finally:
            os._exit(0 if succeeded else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert looks_up(executable, 2)


AT_EXIT = """
import ctypes
from satura.codegen import compile_program
from satura.ir.target.files import resolve_target
from satura.runtime.loader import Library
from satura.runtime.pool import Pool
from support.loop_programs import lookup_program

library = Library(compile_program(lookup_program(), resolve_target("host")))
pool = Pool(library, 3)
destroy = library.function("satura_pool_destroy", None, ctypes.c_void_p)
ctypes.CDLL(None).__cxa_atexit(destroy, ctypes.c_void_p(pool.address), None)
"""


def test_the_code_of_the_workers_outlives_the_interpreter():
    """They may still spin when it ends. Here the C library wakes them afterwards."""
    subprocess.run([sys.executable, "-c", AT_EXIT], cwd=Path(__file__).parents[1], check=True)
