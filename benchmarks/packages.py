"""Runs packages that were written for ONNX Runtime, with only the session class replaced.

    pip install rapidocr magika piper-tts fastembed
    python benchmarks/packages.py [rapidocr magika piper fastembed optimum-encoder optimum-decoder]

The last two need `optimum-onnx[onnxruntime]`. Models come with the packages or from Hugging Face.
Each engine runs in a fresh process, in turns, after one start that fills satura's cache. `Start` is
the time in the sessions' constructors, `Models` that in their `run`, and `Task` the whole task's.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

#: Gives arrays, or lists of text, to compare.
Task = Callable[[], list[Any]]

SENTENCES = [
    "The ferry leaves at half past nine.",
    "Invoice 20417 is due on 3 March, and comes to 1,284.50 euros.",
    "Rain is expected in the north, with a light wind from the west by the evening.",
    "Turn left at the second bridge.",
    "A compiler may change the order of a sum, but not its meaning.",
    "Keep this receipt.",
]
ENCODER = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-3


def rapidocr() -> Task:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (1100, 480), "white")
    for line, text in enumerate(SENTENCES):
        ImageDraw.Draw(page).text((30, 30 + 70 * line), text, "black", ImageFont.load_default(26))
    reader = RapidOCR(params={"Global.log_level": "error"})

    def task() -> list[Any]:
        found = reader(np.asarray(page))
        return [list(found.txts), np.array(found.scores), found.boxes]

    return task


def magika() -> Task:
    from magika import Magika

    root = Path(__file__).parents[1]
    patterns = "*.md", "*.toml", "*.yaml", "Makefile", "docs/*.*", "examples/*.*"
    files = sorted(file for pattern in patterns for file in root.glob(pattern))
    identifier = Magika()

    def task() -> list[Any]:
        found = identifier.identify_paths(files)
        return [[str(x.output.label) for x in found], np.array([x.score for x in found])]

    return task


def piper() -> Task:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + x) for x in ("", ".json"))
    )
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    text = " ".join(SENTENCES[:3])
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(text, without_noise)]


def fastembed() -> Task:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), 384)
    model = TextEmbedding(ENCODER)
    return lambda: list(model.embed(4 * SENTENCES, batch_size=8))


def optimum_encoder() -> Task:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(
        ENCODER, subfolder="onnx", file_name="model.onnx", use_io_binding=True
    )
    tokens = AutoTokenizer.from_pretrained(ENCODER)(SENTENCES, padding=True, return_tensors="pt")
    return lambda: [model(**tokens).last_hidden_state.numpy().copy()]


def optimum_decoder() -> Task:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    model = ORTModelForCausalLM.from_pretrained(name, export=True)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer(SENTENCES[2], return_tensors="pt")
    settings = {"max_new_tokens": 24, "num_beams": 2, "pad_token_id": tokenizer.eos_token_id}
    return lambda: [tokenizer.batch_decode(model.generate(**prompt, **settings))]


TASKS = {
    task.__name__.replace("_", "-"): task
    for task in (rapidocr, magika, piper, fastembed, optimum_encoder, optimum_decoder)
}


def in_this_process(name: str, engine: str, seconds: float) -> tuple[list[Any], dict[str, float]]:
    """The task's results, and its times."""
    spent: Counter[str] = Counter()

    def timed(method: Callable[..., Any], account: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start, before = time.perf_counter(), spent[account]
            result = method(*arguments, **keywords)
            spent[account] = before + time.perf_counter() - start
            return result

        return call

    base = onnxruntime.InferenceSession
    if engine == "satura":
        import satura

        warnings.filterwarnings("error", "satura leaves")
        base = satura.InferenceSession
        base._in_onnx_runtime = None  # a run that is not native must fail
    accounts = {"__init__": "Start", "run": "Models", "run_with_iobinding": "Models"}
    methods = {x: timed(getattr(base, x), account) for x, account in accounts.items()}
    onnxruntime.InferenceSession = type("InferenceSession", (base,), methods)

    task = TASKS[name]()
    results, runs, end = task(), [], time.perf_counter() + seconds
    while not runs or time.perf_counter() < end:
        spent["Models"] = spent["Task"] = 0
        timed(task, "Task")()
        runs.append(dict(spent))
    return results, medians(runs)


def in_a_new_process(*arguments: Any) -> tuple[list[Any], dict[str, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(in_this_process, *arguments).result()


def medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {account: statistics.median(run[account] for run in runs) for account in runs[0]}


def error(actual: Any, expected: Any) -> float:
    if isinstance(expected, list) or actual.shape != expected.shape:
        return 0.0 if np.array_equal(actual, expected) else np.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(TASKS)[:4])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    arguments = parser.parse_args()
    print("| Package | Error | First start, s | Start, s | Models, ms | Task, ms | Speedup |")
    print("|---|---|---|---|---|---|---|")
    errors = []
    for name in arguments.names:
        actual, first = in_a_new_process(name, "satura", 0)
        turns: dict[str, list[dict[str, float]]] = {"satura": [], "onnxruntime": []}
        for engine in [*turns] * arguments.rounds:
            expected, times = in_a_new_process(name, engine, arguments.seconds)
            turns[engine].append(times)
        new, old = map(medians, turns.values())
        errors.append(max(error(*pair) for pair in zip(actual, expected, strict=True)))
        cells = [
            name,
            f"{errors[-1]:.0e}",
            f"{first['Start']:.1f}",
            f"{old['Start']:.2f} -> {new['Start']:.2f}",
            *(f"{1e3 * old[x]:.0f} -> {1e3 * new[x]:.0f}" for x in ("Models", "Task")),
            f"{old['Task'] / new['Task']:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(not all(x <= TOLERANCE for x in errors))


if __name__ == "__main__":
    main()
