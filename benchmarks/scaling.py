"""How the cost of `satura.optimize` grows with the graph: BERT's 12 layers against 120.

The layers are spelled node for node as PyTorch exports bert-base, but are narrow, so that weights
play no part. Each size runs in a fresh process. Time is CPU time, and memory is the growth of the
peak resident size over that of the imported compiler.
"""

import argparse
import itertools
import multiprocessing
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx.parser
from rich.console import Console
from rich.table import Table

WIDTH, HEAD, LENGTH = 64, 16, 32

PROLOGUE = f"""
    zero = Constant <value_float = 0.0> ()
    lowest = Constant <value_float = -3.4e38> ()
    scale = Constant <value_float = {HEAD**-0.5}> ()
    first = Constant <value_ints = [0]> ()
    second = Constant <value_ints = [1]> ()
    third = Constant <value_ints = [2]> ()
    fourth = Constant <value_ints = [3]> ()
    end = Constant <value_ints = [4]> ()
    middle = Constant <value_ints = [1, 2]> ()
    batch = Shape <end = 1> (ids)
    length = Shape <start = 1> (ids)
    kept = Cast <to = 9> (mask)
    allowed = Unsqueeze(kept, middle)
    x0 = Gather(embeddings, ids)
"""

# In the templates "@" stands for the layer's number.
LINEAR = """
    {y}_matrix = Transpose <perm = [1, 0]> ({y}_weight)
    {y}_product = MatMul({x}, {y}_matrix)
    {y} = Add({y}_product, {y}_bias)
"""
HEADS = """
    {x}_any = Constant <value_ints = [-1]> ()
    {x}_size = Constant <value_ints = [{head}]> ()
    {x}_shape = Concat <axis = 0> (batch, length, {x}_any, {x}_size)
    {x}_split = Reshape <allowzero = 1> ({x}, {x}_shape)
    {x}_heads = Transpose <perm = [0, 2, 1, 3]> ({x}_split)
"""
ATTENTION = """
    any@ = Constant <value_ints = [-1]> ()
    scale@ = CastLike(scale, q@_heads)
    dims@ = Shape(k@_heads)
    columns@ = Slice(dims@, fourth, end)
    rows@ = Slice(dims@, third, fourth)
    leading@ = Slice(dims@, first, third)
    flat_shape@ = Concat <axis = 0> (any@, rows@, columns@)
    flat@ = Reshape(k@_heads, flat_shape@)
    swapped@ = Transpose <perm = [0, 2, 1]> (flat@)
    keys_shape@ = Concat <axis = 0> (leading@, columns@, rows@)
    keys@ = Reshape(swapped@, keys_shape@)
    q_root@ = Sqrt(scale@)
    q_scaled@ = Mul(q@_heads, q_root@)
    k_root@ = Sqrt(scale@)
    k_scaled@ = Mul(keys@, k_root@)
    bias@ = Where(allowed, zero, lowest)
    scores@ = MatMul(q_scaled@, k_scaled@)
    masked@ = Add(scores@, bias@)
    shares@ = Softmax <axis = -1> (masked@)
    undefined@ = IsNaN(shares@)
    defined@ = Where(undefined@, zero, shares@)
    mixed@ = MatMul(defined@, v@_heads)
    mixed_shape@ = Concat <axis = 0> (batch, any@, length, v@_size)
    viewed@ = Reshape <allowzero = 1> (mixed@, mixed_shape@)
    tokens@ = Transpose <perm = [0, 2, 1, 3]> (viewed@)
    joined_shape@ = Concat <axis = 0> (batch, length, any@)
    joined@ = Reshape <allowzero = 1> (tokens@, joined_shape@)
"""
RESIDUAL = """
    {y}_copy = Identity({branch})
    {y}_sum = Add({y}_copy, {x})
    {y} = LayerNormalization <epsilon = 1e-12> ({y}_sum, {y}_gain, {y}_shift)
"""


def encoder(layers: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    text, weights = [PROLOGUE], {"embeddings": random.normal(size=(100, WIDTH))}

    def linear(x: str, y: str, inputs: int = WIDTH, outputs: int = WIDTH) -> None:
        text.append(LINEAR.format(x=x, y=y))
        weights[f"{y}_weight"] = random.normal(0, 0.02, (outputs, inputs))
        weights[f"{y}_bias"] = random.normal(0, 0.02, outputs)

    def residual(x: str, branch: str, y: str) -> None:
        text.append(RESIDUAL.format(x=x, branch=branch, y=y))
        weights[f"{y}_gain"] = random.normal(1, 0.02, WIDTH)
        weights[f"{y}_shift"] = random.normal(0, 0.02, WIDTH)

    for i in range(layers):
        for projection in (f"q{i}", f"k{i}", f"v{i}"):
            linear(f"x{i}", projection)
            text.append(HEADS.format(x=projection, head=HEAD))
        text.append(ATTENTION.replace("@", str(i)))
        linear(f"joined{i}", f"attended{i}")
        residual(f"x{i}", f"attended{i}", f"half{i}")
        linear(f"half{i}", f"wide{i}", outputs=4 * WIDTH)
        text.append(f"active{i} = Gelu(wide{i})")
        linear(f"active{i}", f"narrow{i}", inputs=4 * WIDTH)
        residual(f"half{i}", f"narrow{i}", f"x{i + 1}")

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        encoder (int64[b, n] ids, int64[b, n] mask) => (float[b, n, {WIDTH}] x{layers}) {{
            {"".join(text)}
        }}""")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return model


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(layers: int) -> dict[str, float]:
    from satura import optimize

    model = encoder(layers)
    baseline, marks = peak_megabytes(), []
    result = optimize(
        model,
        shapes=dict.fromkeys(("ids", "mask"), (1, LENGTH)),
        fallback=False,
        progress=lambda stage: marks.append((stage, time.process_time())),
    )
    marks.append(("", time.process_time()))
    assert result.report["verification"]["passed"] is True

    seconds: Counter[str] = Counter()
    for (stage, start), (_, end) in itertools.pairwise(marks):
        seconds[f"{stage}, s"] += end - start
    return {
        "nodes": result.report["before"]["nodes"],
        "nodes after": result.report["after"]["nodes"],
        "kernel calls": len(result.report["native"]["calls"]),
        **seconds,
        "all stages, s": seconds.total(),
        "memory, MB": peak_megabytes() - baseline,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, nargs=2, default=(12, 120))
    sizes = parser.parse_args().layers
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        small, large = pool.map(measure, sizes)

    table = Table("", *(f"{layers} layers" for layers in sizes), "ratio")
    for name, value in small.items():
        figures = (f"{figure:.2f}".removesuffix(".00") for figure in (value, large[name]))
        table.add_row(name, *figures, f"{large[name] / value:.1f}" if value else "")
    Console().print(table)


if __name__ == "__main__":
    main()
