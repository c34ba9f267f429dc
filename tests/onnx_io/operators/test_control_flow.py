"""If, Loop, Scan and sequences: their values against ONNX Runtime, and the form that they take."""

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.errors import InputError, ModelError, UnsupportedError
from satura.ir.graph import Graph
from satura.ir.interpreter import interpret
from support.expansions import agree, assert_outputs, expanded, interpreted, normal, parsed

X = normal(4, 3)


def operators_of(model, feeds):
    return [x.op.name for x in expanded(model, feeds).nodes()]


def branch(then, otherwise, condition="c"):
    return parsed(f"""
        g (bool c, float[4,3] x, int64[1] i) => (float[?,?] y) <bool yes = {{1}}> {{
            outer = Neg(x)
            y = If({condition}) <
                then_branch = t () => (float[?,?] a) {{ a = {then} }},
                else_branch = e () => (float[?,?] b) {{ b = {otherwise} }}>
        }}""")


def branch_feeds(condition, index=1):
    return {"c": np.array(condition), "x": X, "i": np.array([index])}


@pytest.mark.parametrize("condition", [False, True])
def test_a_cheap_branch_is_also_a_selection(condition):
    model, feeds = branch("Add(x, outer)", "Exp(outer)"), branch_feeds(condition)
    agree(model, feeds)
    graph = expanded(model, feeds)
    (selection,) = (x for x in graph.spellings[graph.outputs[0]] if isinstance(x.op, ops.Where))
    selected = interpret(Graph(graph.inputs, (selection,), ("y",)), list(feeds.values()))
    assert_outputs(selected, interpreted(model, feeds))


def test_a_branch_that_is_not_taken_cannot_fail():
    model = branch("Gather(x, i)", "Constant<value = float[1,3] {1, 2, 3}>()")
    agree(model, branch_feeds(False, index=9))
    graph = expanded(model, branch_feeds(False))
    assert not any(isinstance(x.op, ops.Where) for x in graph.spellings[graph.outputs[0]])
    with pytest.raises(InputError):
        interpreted(model, branch_feeds(True, index=9))


def test_a_constant_condition_folds():
    model = branch("Exp(x)", "Sin(x)", condition="yes")
    assert operators_of(model, branch_feeds(False)) == ["Input", "Unary"]
    agree(model, branch_feeds(False))


@pytest.mark.parametrize("condition", [False, True])
def test_branches_of_different_shapes(condition):
    agree(branch("Transpose(x)", "Identity(outer)"), branch_feeds(condition))


def test_a_branch_that_does_not_fit_matters_only_if_taken():
    model = branch("MatMul(x, x)", "Identity(x)")
    assert_outputs(interpreted(model, branch_feeds(False)), [X])
    with pytest.raises(UnsupportedError, match="must be equal"):
        interpreted(model, branch_feeds(True))


def loop(body, limit="n", stacks=False):
    return parsed(f"""
        g (int64 n, bool go, float[4,3] x) => (float[?,?] y {", float[?,?,?] all" * stacks})
        <int64 three = {{3}}, float top = {{40}}, bool yes = {{1}}> {{
            outer = Abs(x)
            y {", all" * stacks} = Loop({limit}, {"yes" if limit == "three" else "go"}, x) <
                body = b (int64 i, bool c, float[?,?] s)
                => (bool d, float[?,?] t {", float[?,?] row" * stacks}) {{
                    {body}
                    {"row = Neg(t)" * stacks}
                }}>
        }}""")


COUNTING = "d = Identity(c)  f = Cast<to=1>(i)  e = Exp(outer)  u = Mul(f, e)  t = Add(s, u)"
UNTIL_LARGE = "t = Add(s, outer)  m = ReduceMax<keepdims=0>(t)  d = Less(m, top)"
GROWING = "d = Identity(c)  t = Concat<axis=0>(s, outer)"


def loop_feeds(count, go=True):
    return {"n": np.array(count), "go": np.array(go), "x": X}


@pytest.mark.parametrize("body", [COUNTING, UNTIL_LARGE])
@pytest.mark.parametrize("feeds", [loop_feeds(50), loop_feeds(0), loop_feeds(5, go=False)])
def test_a_loop_that_keeps_its_shapes_is_native(body, feeds):
    agree(loop(body), feeds)
    assert "Loop" in operators_of(loop(body), feeds)


def test_a_loop_with_no_trip_count():
    agree(loop(UNTIL_LARGE, limit='""'), loop_feeds(0))


def test_invariant_work_leaves_the_loop():
    graph = expanded(loop(COUNTING), loop_feeds(5))
    (body,) = (x.op.body for x in graph.nodes() if isinstance(x.op, ops.Loop))
    assert not any(isinstance(x.op, ops.Unary) for x in body.nodes())


def test_a_lookup_stays_in_a_loop_that_never_runs():
    body = (
        "d = Identity(c)  far = Sub(n, three)  k = Add(far, far)  r = Gather(x, k)  t = Add(s, r)"
    )
    agree(loop(body), loop_feeds(0))


def test_each_iteration_draws_anew():
    model = loop("d = Identity(c)  t = RandomUniformLike(x)", stacks=True)
    _, rows = interpreted(model, loop_feeds(2))
    assert not np.array_equal(rows[0], rows[1])


def test_a_short_constant_loop_unrolls():
    model = loop(COUNTING, limit="three", stacks=True)
    agree(model, loop_feeds(0))
    assert "Loop" not in operators_of(model, loop_feeds(0))


def test_stacked_outputs():
    agree(loop(COUNTING, stacks=True), loop_feeds(7))
    assert interpreted(loop(COUNTING, stacks=True), loop_feeds(0))[1].shape == (0, 4, 3)


def test_a_growing_value():
    agree(loop(GROWING), loop_feeds(4))


def test_a_stack_whose_length_the_condition_decides():
    agree(loop(UNTIL_LARGE, stacks=True), loop_feeds(50))


def test_nested_bodies_read_every_outer_scope():
    body = """
        d = Identity(c)
        t = Loop(i, "", s) <
        body = inner (int64 j, bool p, float[4,3] v) => (bool q, float[4,3] w) {
            q = Identity(p)
            first = Less(j, three)
            w = If(first) <
                then_branch = a () => (float[4,3] sum) { sum = Add(v, outer) },
                else_branch = z () => (float[4,3] most) { most = Max(v, s) }>
        }>"""
    agree(loop(body), loop_feeds(6))


def test_importing_twice_gives_the_same_nodes():
    first, second = (expanded(loop(UNTIL_LARGE), loop_feeds(5)) for _ in range(2))
    assert first.outputs == second.outputs


def test_scan_axes_and_directions():
    model = parsed("""
        g (float[3] start, float[4,3] x, float[3,4] z)
        => (float[3] last, float[3,4] p, float[4,3] q) {
            outer = Sin(start)
            last, p, q = Scan(start, x, z) <
                num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [1, 0],
                scan_output_axes = [1, 0], scan_output_directions = [0, 1],
                body = b (float[3] s, float[3] a, float[3] c)
                => (float[3] t, float[3] u, float[3] v) {
                    u = Mul(s, a)  v = Add(c, outer)  t = Sub(u, v)
                }>
        }""")
    agree(model, {"start": normal(3), "x": X, "z": normal(3, 4)})


def test_sequences():
    model = parsed("""
        g (float[4,3] x, int64 i) => (float[?,?] joined, float[?,?] picked, int64 n)
        <int64 two = {2}, int64 back = {-1}, bool yes = {1}> {
            rows = SplitToSequence(x)
            picked = SequenceAt(rows, i)
            longer = SequenceInsert(rows, x, back)
            shorter = SequenceErase(longer, two)
            mapped = SequenceMap(shorter, picked) <
            body = m (float[?,3] a, float[1,3] b) => (float[?,3] c) {
                c = Mul(a, b)
            }>
            grown = Loop(two, yes, mapped) <
            body = l (int64 k, bool p, seq(float[?,3]) s) => (bool q, seq(float[?,3]) t) {
                q = Identity(p)
                item = SequenceAt(s, k)
                t = SequenceInsert(s, item)
            }>
            n = SequenceLength(grown)
            joined = ConcatFromSequence<axis = 0>(grown)
        }""")
    agree(model, {"x": X, "i": np.array(-2)})


def test_a_position_outside_a_sequence():
    model = parsed("""
        g (float[4,3] x) => (float[4,3] y) <int64 two = {2}> {
            pair = SequenceConstruct(x, x)
            y = SequenceAt(pair, two)
        }""")
    with pytest.raises(ModelError, match="position 2 is outside a sequence of 2"):
        interpreted(model, {"x": X})


def test_optionals():
    model = parsed("""
        g (float[4,3] x) => (bool full, bool empty, float[4,3] y) {
            some = Optional(x)
            none = Optional<type = float[4,3]>()
            full = OptionalHasElement(some)
            empty = OptionalHasElement(none)
            y = OptionalGetElement(some)
        }""")
    assert_outputs(interpreted(model, {"x": X}), [np.array(True), np.array(False), X])
