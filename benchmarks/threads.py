"""Measures the runtime itself: a call, a fork and join, idling, and running beside busy processes.

python benchmarks/threads.py

Run it on an idle machine: otherwise the threads take turns, and a fork's cost cannot be seen.
"""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np

from satura.codegen import compile_program
from satura.ir.dtypes import DType
from satura.ir.loops import expressions as ex
from satura.ir.loops.builder import Builder
from satura.ir.loops.program import Call, Place, Program, Space
from satura.ir.target.files import resolve_target
from satura.ir.types import TensorType
from satura.runtime import Executable

TARGET = resolve_target("host")
INPUTS = [np.ones(1, np.float32)]
#: Each task writes to a cache line of its own.
SPACING = 32


def executable(loops, tasks, steps, threads):
    """`loops` parallel loops in a row, whose tasks are each a chain of `steps` multiply-adds."""
    b = Builder()
    x, y = b.parameter("x", DType.F32, (1,)), b.parameter("y", DType.F32, (tasks * SPACING,))
    with b.loop("loop", loops), b.parallel("task", tasks) as task:
        value = b.local("value", ex.read(x, 0))
        with b.loop("step", steps):
            b.assign(value[0], ex.fma(value[0], 0.5, 1))
        b.write(y, task * SPACING, value[0])
    call = Call(b.finish("chains"), (Place(Space.INPUT, 0), Place(Space.OUTPUT, 0)))
    inputs, outputs = (((p.name, TensorType(p.dtype, p.extents)),) for p in (x, y))
    return Executable(
        compile_program(Program(inputs, outputs, (), (call,), 0), TARGET), [], threads
    )


def microseconds(subject, seconds=1.0):
    """The time of each run."""
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        subject.run(INPUTS)
        times.append(1e6 * (time.perf_counter() - start))
    return times


@contextmanager
def busy_processes(count):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main():
    cores = TARGET.cores
    call = statistics.median(microseconds(executable(1, 1, 1, 1)))
    print(f"call from Python: {call:.1f} us")

    alone = statistics.median(microseconds(executable(500, 1, 1000, 1)))
    together = executable(500, cores, 1000, cores)
    overhead = (statistics.median(microseconds(together)) - alone) / 500
    print(f"fork and join on {cores} threads: {overhead:.2f} us")

    start = time.process_time()
    time.sleep(1)
    print(f"CPU time in the idle second after a run: {1e3 * (time.process_time() - start):.1f} ms")

    for count in sorted({0, cores // 2, cores}):
        with busy_processes(count):
            one, many = (
                statistics.mean(microseconds(executable(50, 8 * cores, 20_000, threads), 2)) / 1e3
                for threads in (1, cores)
            )
        print(f"beside {count} busy processes: {one:.1f} ms on 1 thread, {many:.1f} on {cores}")


if __name__ == "__main__":
    main()
