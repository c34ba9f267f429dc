"""Checks that portable results are no slower in ONNX Runtime than the models they came from.

    python benchmarks/portable/parity.py [--threads N] [--math LEVEL] MODEL_OR_FOLDER ...

A model with open dimensions takes its inputs from NAME.inputs.npz beside it, and is optimized both
as it is and for those shapes. Each result is made without a profile and with `onnxruntime`. The
sessions take turns, and a time is the median of the least times of their rounds.

The last column lists the operators whose counts differ once ONNX Runtime has optimized both models,
which shows a lost fusion without any timing. The exit status is 1 if a result is slower.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import satura

ROUNDS = 9
SECONDS_PER_ROUND = 0.1
#: Two sessions of one model differ by this much, and a call by this many seconds.
NOISE, JITTER = 0.03, 1e-6

Feeds = dict[str, np.ndarray]


def start(model: Path, threads: int) -> tuple[onnxruntime.InferenceSession, Counter[str]]:
    """With the operators that it runs."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        # Otherwise a waiting session's threads keep spinning, on the cores of the one being timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(model, options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    return session, Counter(node.op_type for node in nodes)


def seconds(sessions: list[onnxruntime.InferenceSession], feeds: Feeds) -> list[float]:
    rounds: list[list[float]] = [[] for _ in sessions]
    for _ in range(ROUNDS):
        for session, least in zip(sessions, rounds):
            times: list[float] = []
            while sum(times) < SECONDS_PER_ROUND or len(times) < 2:
                began = time.perf_counter()
                session.run(None, feeds)
                times.append(time.perf_counter() - began)
            least.append(min(times))
    return list(map(statistics.median, rounds))


def feeds_for(model: Path, session: onnxruntime.InferenceSession) -> Feeds:
    if (given := model.with_suffix(".inputs.npz")).exists():
        return dict(np.load(given))
    random = np.random.default_rng(0)
    return {x.name: random.standard_normal(x.shape, np.float32) for x in session.get_inputs()}


def compare(model: Path, threads: int, math: str) -> bool:
    """Prints a row for each way to optimize it, and tells whether none was slower."""
    original, before = start(model, threads)
    feeds, is_no_slower = feeds_for(model, original), True
    is_open = any(not isinstance(n, int) for x in original.get_inputs() for n in x.shape)
    fixed = {name: x.shape for name, x in feeds.items()}
    for shapes in (None, fixed) if is_open else (None,):
        results = []
        for profile in None, "onnxruntime":
            with tempfile.TemporaryDirectory() as folder:
                satura.optimize(model, shapes, math=math, profile=profile, native=False).save(
                    folder
                )
                results.append(start(Path(folder, "model.onnx"), threads))
        (plain, after), (fused, _) = results
        reference, *times = seconds([original, plain, fused], feeds)
        is_slower = max(times) > reference * (1 + NOISE) + JITTER
        is_no_slower &= not is_slower
        changes = (f"{x} {after[x] - before[x]:+}" for x in sorted(before | after))
        print_row(
            model.stem + " (SLOWER)" * is_slower,
            "open" if is_open and not shapes else "fixed",
            f"{1e3 * reference:.4g}",
            *(f"{reference / x:.2f}" for x in times),
            ", ".join(x for x in changes if not x.endswith("+0")),
        )
    return is_no_slower


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL_OR_FOLDER")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--math", default="relaxed")
    arguments = parser.parse_args()
    models = [
        y for x in arguments.models for y in (sorted(x.glob("*.onnx")) if x.is_dir() else [x])
    ]
    print_row("Model", "Shapes", "Original (ms)", "Speed-up", "With `onnxruntime`", "Operators")
    print_row("---", "---", "---:", "---:", "---:", "---")
    verdicts = [compare(model, arguments.threads, arguments.math) for model in models]
    raise SystemExit(not all(verdicts))


if __name__ == "__main__":
    main()
