"""Small files that could ask for much work. The work is counted, not timed."""

import numpy as np
import pytest

import satura
from satura.onnx_io import Limits, import_graph, load_model
from satura.onnx_io.obstacles import lasting_obstacles
from support.results import assert_runs_as, model_of

OPSETS = '"": 18, "com.microsoft": 1, "local": 1'
#: Each takes v{k} to r{k}, around an {inner} that takes v{j} to r{j}.
LEVELS = {
    "Loop": """r{k} = Loop(two, yes, v{k}) <
        body = b (int64 i{k}, bool c{k}, float[n] v{j}) => (bool d{k}, float[m] r{j}) {{
            d{k} = Identity(c{k}) {inner} }}>""",
    "Scan": """r{k} = Scan(v{k}, x) <num_scan_inputs = 1,
        body = b (float[2] v{j}, float e{k}) => (float[2] r{j}) {{ {inner} }}>""",
    "If": """r{k} = If(c) <
        then_branch = t () => (float[n] r{j}) {{ v{j} = Sin(v{k}) {inner} }},
        else_branch = e () => (float[2] q{k}) {{ q{k} = Neg(v{k}) }}>""",
}


def nested(kind, depth, innermost="Add({v}, x)"):
    text = f"r{depth} = " + innermost.format(v=f"v{depth}")
    for k in reversed(range(depth)):
        text = LEVELS[kind].format(k=k, j=k + 1, inner=text)
    return model_of(
        f"""g (float[2] x, bool c) => (float[n] r0) <int64 two = {{2}}, bool yes = {{1}}> {{
            v0 = Identity(x) {text}
        }}""",
        OPSETS,
    )


@pytest.mark.parametrize("kind", LEVELS)
def test_nesting_does_not_multiply_the_work(kind):
    model = load_model(nested(kind, 22), Limits(nodes=2000))
    assert lasting_obstacles(import_graph(model), model) == []


@pytest.mark.parametrize("innermost", ["com.microsoft.SampleOp({v})", "Concat <axis = 0> ({v}, x)"])
def test_nested_loops_that_take_many_attempts_are_left_to_onnx_runtime(innermost):
    model = load_model(nested("Loop", 22, innermost), Limits(nodes=20_000))
    assert [x.name for x in lasting_obstacles(import_graph(model), model)] == ["r0"]


@pytest.mark.parametrize("kind", ["Loop", "Scan"])
def test_nested_loops_that_are_partly_written_out_give_the_same_answer(kind):
    model = nested(kind, 7)
    session = satura.optimize(model, fallback=False).session()
    assert_runs_as(session, model, x=np.float32([1, 2]), c=np.array(True))


def test_loops_nested_too_deep_to_verify_are_still_compiled():
    report = satura.optimize(nested("Scan", 24), fallback=False).report
    assert report["native"]["standalone"] and report["verification"]["passed"] is not False


def test_calls_that_multiply_are_refused():
    header = f'<domain: "local", opset_import: [{OPSETS}]>'
    functions = [
        f"{header} f{k} (a) => (b) {{ t = local.f{k + 1}(a)  b = local.f{k + 1}(t) }}"
        for k in range(17)
    ]
    text = f"""g (float[2] x) => (float[2] y) {{ y = local.f0(x) }}
        {" ".join(functions)} {header} f17 (a) => (b) {{ b = Sin(a) }}"""
    with pytest.raises(satura.LimitError, match="when its functions are inlined"):
        satura.optimize(model_of(text, OPSETS))


def chain(operators, length):
    random = np.random.default_rng(0)
    nodes = (f"v{i + 1} = {operators[i % len(operators)]}(v{i}, c{i})" for i in range(length))
    return model_of(
        f"g (float[4, 8] v0) => (float[4, 8] v{length}) {{ {' '.join(nodes)} }}",
        **{f"c{i}": np.float32(random.uniform(0.8, 1.2, 8)) for i in range(length)},
    )


@pytest.mark.parametrize("operators", [("Add", "Mul"), ("Mul", "Add"), ("Add",)])
def test_a_chain_of_constants_is_gathered_in_linear_work(operators):
    short, long = (satura.optimize(chain(operators, n), native=False).report for n in (16, 48))
    assert long["egraph"]["portable"]["nodes"] < 4 * short["egraph"]["portable"]["nodes"]
    assert short["after"]["nodes"] <= 4
