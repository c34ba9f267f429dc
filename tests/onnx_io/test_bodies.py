"""The bodies of If, Loop and Scan in portable models."""

import numpy as np
import onnx

import satura
from support.expansions import normal
from support.portable import model_of, same_answers

SWAP = "Transpose<perm = [1, 0]>"
FLAGS = np.array(True), np.array(False)


def optimized(model, *feeds):
    result = satura.optimize(model, native=False, verify=False).onnx
    onnx.checker.check_model(result, full_check=True)
    same_answers(result, model, *feeds)
    return result


def body_of(graph, attribute):
    (body,) = (x.g for node in graph.node for x in node.attribute if x.name == attribute)
    return body


def operators(graph):
    return [node.op_type for node in graph.node]


def test_branches_fold_their_own_and_small_outer_constants():
    model = model_of(
        f"""g (float[n,3] x, bool c) => (float[?,?] y) {{
            r = Relu(x)
            y = If(c) <
                then_branch = t () => (float[?,?] a) <float three = {{3}}> {{
                    s = Mul(r, two)  a = Mul(s, three) }},
                else_branch = e () => (float[?,?] b) {{
                    p = {SWAP}(x)  q = {SWAP}(p)  b = MatMul(q, w) }}>
        }}""",
        two=np.float32(2),
        w=normal(3, 5),
    )
    result = optimized(model, *({"x": normal(4, 3), "c": flag} for flag in FLAGS))

    assert operators(body_of(result.graph, "then_branch")) == ["Mul"]
    assert operators(body_of(result.graph, "else_branch")) == ["MatMul"]
    assert [x.name for x in result.graph.initializer] == ["w"]
    assert not body_of(result.graph, "else_branch").initializer


def test_a_loop_whose_state_grows_is_not_held_to_its_declared_shape():
    model = model_of(
        f"""g (float[1,3] x, int64 n) => (float[?,3] y) {{
            y = Loop(n, , x) <body = b (int64 i, bool c, float[?,3] s) => (bool d, float[?,3] t) {{
                d = Identity(c)  p = {SWAP}(s)  q = {SWAP}(p)
                m = ReduceSum(q, first)  t = Concat<axis = 0>(q, m) }}>
        }}""",
        first=[0],
    )
    result = optimized(model, *({"x": normal(1, 3), "n": np.array(n)} for n in (0, 1, 4)))

    assert "Transpose" not in operators(body_of(result.graph, "body"))


def test_nested_bodies_that_shrink_to_an_outer_value_or_a_constant():
    model = model_of(
        """g (float[3] x, bool c, bool d) => (float[?] y) {
            y = If(c) <
                then_branch = t () => (float[?] a) { a = If(d) <
                    then_branch = tt () => (float[?] u) { m = Neg(x)  u = Neg(m) },
                    else_branch = te () => (float[?] v) { m = Neg(w)  v = Neg(m) }> },
                else_branch = e () => (float[?] b) { m = Abs(w)  b = Sqrt(m) }>
        }""",
        w=normal(5),
    )
    result = optimized(model, *({"x": normal(3), "c": c, "d": d} for c in FLAGS for d in FLAGS))

    inner = body_of(result.graph, "then_branch")
    assert operators(body_of(inner, "then_branch")) == ["Identity"]
    assert "Neg" not in operators(body_of(inner, "else_branch"))
    assert "Sqrt" not in operators(body_of(result.graph, "else_branch"))


def test_a_branch_that_would_fail_is_left_as_written():
    model = model_of(
        """g (float[6] x, bool c) => (float[?] y) {
            y = If(c) <
                then_branch = t () => (float[?] a) { a = Relu(x) },
                else_branch = e () => (float[?] b) { m = Neg(x)  b = Reshape(m, seven) }>
        }""",
        seven=[7],
    )
    result = optimized(model, {"x": normal(6), "c": np.array(True)})

    assert operators(body_of(result.graph, "else_branch")) == ["Neg", "Reshape"]
