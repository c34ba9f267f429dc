"""Times satura's portable results against those of onnxsim, onnxslim and onnxscript.

    pip install onnxsim onnxslim onnxscript
    python benchmarks/portable/run.py [--threads N] [GRAPH ...]

Every result runs in ONNX Runtime with all of its own optimizations on, and is checked against the
original. The sessions take turns, and each figure is the median of all of a session's runs.
"""

from __future__ import annotations

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import onnxsim
import onnxslim
from graphs import GRAPHS
from layers import Network

import satura

ROUNDS = 7
SECONDS_PER_ROUND = 0.1
TOLERANCE = 1e-3  # of the largest reference value

Feeds = dict[str, np.ndarray]

PEERS: dict[str, Callable[[onnx.ModelProto], onnx.ModelProto]] = {
    "onnxsim": lambda model: onnxsim.simplify(model)[0],
    "onnxslim": onnxslim.slim,
    "onnxscript": onnxscript.optimizer.optimize,
}
OPTIMIZERS = {
    "original": lambda model: model,
    **PEERS,
    "satura": lambda model: satura.optimize(model, native=False).onnx,
}


def start_session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise a waiting session's threads keep spinning, on the cores of the one being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def time_round(session: onnxruntime.InferenceSession, feeds: Feeds) -> list[float]:
    session.run(None, feeds)  # brings this session's weights back into the caches
    times: list[float] = []
    while sum(times) < SECONDS_PER_ROUND:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return times


def measure(model: onnx.ModelProto, threads: int) -> dict[str, float]:
    """Milliseconds per run of each optimizer's result."""
    sessions = {
        name: start_session(optimize(copy.deepcopy(model)), threads)
        for name, optimize in OPTIMIZERS.items()
    }
    random = np.random.default_rng(0)
    inputs = sessions["original"].get_inputs()
    feeds = {x.name: random.standard_normal(x.shape, np.float32) for x in inputs}

    (expected,) = sessions["original"].run(None, feeds)
    for name, session in sessions.items():
        (actual,) = session.run(None, feeds)
        limit = TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=name, strict=True)

    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(ROUNDS):
        for name, session in sessions.items():
            times[name] += time_round(session, feeds)
    return {name: 1e3 * statistics.median(samples) for name, samples in times.items()}


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", metavar="GRAPH", help=", ".join(GRAPHS))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.graphs if name not in GRAPHS]:
        parser.error(f"there is no graph {unknown[0]!r}; choose from {', '.join(GRAPHS)}")

    print_row("Graph", *(f"{name} (ms)" for name in OPTIMIZERS), "Speed-up over the best peer")
    print_row("---", *["---:"] * (len(OPTIMIZERS) + 1))
    for name in arguments.graphs or GRAPHS:
        network = Network()
        times = measure(network.model(GRAPHS[name](network)), arguments.threads)
        speedup = min(times[peer] for peer in PEERS) / times["satura"]
        print_row(name, *(f"{value:.2f}" for value in times.values()), f"{speedup:.2f}")


if __name__ == "__main__":
    main()
