"""What stays in one native program, such as sizes that data decides, and what falls back."""

import numpy as np
import onnx
import pytest

import satura
from support.expansions import normal
from support.results import assert_runs_as, model_of


def native_session(model):
    result = satura.optimize(model, fallback=False)
    assert result.report["fallback"] == result.report["native"]["first_use"] == []
    assert result.report["verification"]["passed"] is not False
    return result.session(threads=1)


def test_a_shape_may_be_an_input():
    model = model_of("g (float[12] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    session, shape = native_session(model), np.array([3, 4])
    assert_runs_as(session, model, x=normal(12), s=shape)
    shape[:] = 2, -1
    assert_runs_as(session, model, x=normal(12), s=shape)
    with pytest.raises(satura.InputError, match=r"node 'y'.*reshaped.*'s' is \[5, 5\]"):
        session.run(None, {"x": normal(12), "s": np.array([5, 5])})


def test_one_program_serves_every_count_that_data_decides():
    model = model_of(
        """g (float[40, 40] x) => (float[n] y, float[40, 40] p) <float limit = {14}> {
            p = MatMul(x, w)
            large = Greater(p, limit)
            where = NonZero(large)
            pairs = Transpose(where)
            picked = GatherND(p, pairs)
            y = Neg(picked)
        }""",
        w=normal(40, 40),
    )
    session = native_session(model)
    for x in normal(40, 40, seed=1), normal(40, 40, seed=2), np.zeros((40, 40), np.float32):
        assert_runs_as(session, model, x=x)


def test_a_random_value_is_drawn_once_for_its_count_and_its_use():
    model = model_of(
        """g () => (int64[1, n] where, bool[20] heads) <float half = {0.5}> {
            draws = RandomUniform <shape = [20]> ()
            heads = Greater(draws, half)
            where = NonZero(heads)
        }"""
    )
    session = native_session(model)
    for _ in range(3):
        where, heads = session.run(None, {})
        assert where[0].tolist() == np.flatnonzero(heads).tolist()


def test_branches_may_differ_in_shape():
    model = model_of(
        """g (bool c, float[3] x) => (float[n] y) {
            y = If(c) <
                then_branch = a () => (float[6] twice) { twice = Concat <axis = 0> (x, x) },
                else_branch = b () => (float[3] same) { same = Neg(x) }>
        }"""
    )
    session = native_session(model)
    for condition in True, False:
        assert_runs_as(session, model, c=np.array(condition), x=normal(3))


def test_a_loop_that_data_ends_may_grow_its_values():
    model = model_of(
        """g (float[1] x) => (float[n] grown, float[m] totals) <float limit = {9}, bool yes = {1}> {
            size = Abs(x)
            start = Add(size, one)
            grown, totals = Loop(, yes, start) <
                body = b (int64 i, bool go, float[k] v) => (bool more, float[j] w, float total) {
                    w = Concat <axis = 0> (v, start)
                    total = ReduceSum <keepdims = 0> (w)
                    more = Less(total, limit)
                }>
        }""",
        one=np.float32([3]),
    )
    session = native_session(model)
    for value in 0.5, 20:
        assert_runs_as(session, model, x=np.float32([value]))


def test_a_sequence_may_take_an_item_whose_size_data_decides():
    model = model_of(
        """g (float[40, 40] x) => (float[n, 40] y) <float zero = {0}, int64[1] axis = {1}> {
            p = Relu(x)
            list = SequenceConstruct(p)
            sums = ReduceSum <keepdims = 0> (x, axis)
            keep = Greater(sums, zero)
            kept = Compress <axis = 0> (p, keep)
            longer = SequenceInsert(list, kept)
            y = ConcatFromSequence <axis = 0> (longer)
        }"""
    )
    assert_runs_as(native_session(model), model, x=normal(40, 40))


STRINGS = model_of(
    """g (float[n] x) => (float[n] y, string[n] text) {
        whole = Floor(x)
        [spell] text = Cast <to = 8> (whole)
        [read] back = Cast <to = 1> (text)
        y = Add(back, x)
    }"""
)


@pytest.mark.parametrize("shapes", [None, {"x": (4,)}])
def test_only_what_has_no_native_code_falls_back(tmp_path, shapes):
    result = satura.optimize(STRINGS, shapes=shapes)
    report = result.report
    assert [entry["node"] for entry in report["fallback"]] == ["spell", "read"]
    assert [item["kind"] for item in report["missed"]] == ["fallback"] * 2
    assert len(report["native"]["calls"]) == 2 and not report["native"]["standalone"]
    assert report["verification"]["native"]["passed"] is True
    result.save(tmp_path)
    for session in result.session(), satura.load(tmp_path).session():
        assert_runs_as(session, STRINGS, x=normal(4))


@pytest.mark.parametrize("shapes", [None, {"x": (4,)}])
def test_fallback_can_be_forbidden(shapes):
    with pytest.raises(satura.UnsupportedError, match=r"'spell' \(Cast\) has no native code"):
        satura.optimize(STRINGS, shapes=shapes, fallback=False, verify=False)


def test_fallback_inside_a_branch_leaves_the_rest_of_it_native():
    model = model_of(
        """g (bool c, float[2, 4] x) => (float[2, 4] y) {
            y = If(c) <
                then_branch = a () => (float[2, 4] t) {
                    p = Mul(x, w)
                    [vendor] t = com.microsoft.SampleOp(p)
                },
                else_branch = b () => (float[2, 4] e) { e = Neg(x) }>
        }""",
        opsets='"": 18, "com.microsoft": 1',
        w=normal(2, 4),
    )
    result = satura.optimize(model)
    assert [entry["node"] for entry in result.report["fallback"]] == ["vendor"]
    for condition in True, False:
        assert_runs_as(result.session(), model, c=np.array(condition), x=normal(2, 4))


def test_an_unread_string_input_keeps_the_model_native():
    model = model_of("g (string[1] note, float[2] x) => (float[2] y) { y = Neg(x) }")
    assert_runs_as(native_session(model), model, note=np.array(["a"], object), x=normal(2))


def test_sequences_go_in_and_out():
    model = model_of(
        """g (seq(float[2]) items, float[2] x) => (seq(float[2]) longer) {
            y = Relu(x)
            longer = SequenceInsert(items, y)
        }"""
    )
    result = satura.optimize(model)
    assert "give your own inputs" in result.report["verification"]["reason"]
    assert_runs_as(result.session(), model, items=[normal(2, seed=1)], x=normal(2))


def test_an_operator_that_nobody_can_run_passes_through():
    model = model_of(
        "g (float[3] x) => (float[3] y) { a = Neg(x)  b = Neg(a)  [odd] y = acme.Mystery(b) }",
        opsets='"": 18, "acme": 1',
    )
    result = satura.optimize(model)
    assert [node.op_type for node in result.onnx.graph.node] == ["Mystery"]
    onnx.checker.check_model(result.onnx)
    verification = result.report["verification"]
    assert verification["passed"] is None and "Mystery" in verification["reason"]
    with pytest.raises(satura.UnsupportedError, match=r"can run node 'odd' \(Mystery\)"):
        result.session().run(None, {"x": normal(3)})
