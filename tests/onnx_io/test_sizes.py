"""A model is imported once, and must then give ONNX Runtime's answers at every size."""

import itertools

import numpy as np
import onnx
import pytest

from satura.ir import dims, ops
from satura.ir.errors import InputError
from satura.ir.interpreter import interpret
from satura.ir.queries import nested_nodes
from satura.ir.sizes import input_symbols
from satura.ir.verifier import verify
from satura.onnx_io import import_graph, load_model, source_of
from support.expansions import assert_outputs, computed_ahead, normal, runtime_outputs
from support.portable import model_of, portable, same_answers


def feeds_of(model, *values):
    """A tuple stands for random floats of that shape."""
    arrays = (normal(*x, seed=i) if type(x) is tuple else np.array(x) for i, x in enumerate(values))
    return {info.name: x for info, x in zip(model.graph.input, arrays, strict=True)}


def run(graph, feeds):
    return interpret(graph, [feeds[x.op.label] for x in graph.inputs])


def opaque(graph):
    return [x for x in nested_nodes(graph) if isinstance(x.op, ops.Onnx)]


def native(model, *calls):
    """The model's one graph, which is checked on `calls` as its portable form is."""
    graph = import_graph(load_model(model))
    verify(graph)
    assert not [source_of(x.op).reason for x in opaque(graph)]
    assert import_graph(load_model(model)).roots == graph.roots
    feeds = [feeds_of(model, *call) for call in calls]
    for feed in feeds:
        assert_outputs(run(graph, feed), runtime_outputs(model, feed), 1e-4)
    same_answers(portable(model), model, *feeds, tolerance=1e-4)
    return graph


def on_first_use(model, *call):
    """The graph that is left when every need has been answered, and how many there were."""
    loaded, feeds, known = load_model(model), feeds_of(model, *call), {}
    while waiting := opaque(graph := import_graph(loaded, known=known)):
        verify(graph)
        needs = min((source_of(x.op) for x in waiting), key=lambda x: x.index).needs
        assert needs and known.keys().isdisjoint(needs)
        known.update(zip(needs, computed_ahead(graph, needs, feeds)))
    verify(graph)
    assert_outputs(run(graph, feeds), runtime_outputs(model, feeds))
    return graph, len(known)


# The inputs' symbols


def test_one_name_for_two_lengths():
    model = model_of("""g (float[b,n] x, float[b,n] z) => (float[b,?] y, int64[2] s) {
        j = Concat<axis = 1>(x, z)  y = Neg(j)  s = Shape(z) }""")
    x, z = native(model, [(2, 3), (2, 5)], [(1, 0), (1, 1)]).inputs
    assert x.shape[0] == z.shape[0] and x.shape[1] != z.shape[1]
    assert portable(model).graph.input == model.graph.input


def test_a_broadcast_is_no_equality():
    model = model_of("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }")
    graph = native(model, [(3,), (3,)], [(1,), (4,)], [(0,), (1,)])
    with pytest.raises(InputError):
        run(graph, feeds_of(model, (2,), (3,)))


def test_an_axis_may_have_to_be_a_number_or_an_expression():
    text = """g (float[m,k] x, float[a,c] u, float[b,4] v) => (float[a,2] y, float[m,4] z) {
        y = MatMul(u, w)  j = Concat<axis = 0>(u, v)  z = MatMul(x, j) }"""
    model = model_of(text, w=normal(4, 2))
    x, u, v = native(model, [(2, 5), (2, 4), (3, 4)], [(1, 1), (0, 4), (1, 4)]).inputs
    assert u.shape[1] == 4 and x.shape[1] == u.shape[0] + v.shape[0]
    assert portable(model).graph.input == model.graph.input


def test_a_fixed_shape_fixes_axes_of_the_same_name_that_need_not_be_equal():
    model = model_of("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }")
    assert import_graph(load_model(model), {"x": (3,)}).inputs[1].shape == (3,)


def test_a_node_that_nothing_reads_teaches_nothing():
    text = "g (float[m,k] x, float[j,n] z) => (float[m,k] y) { d = MatMul(x, z)  y = Neg(x) }"
    assert len(input_symbols(import_graph(load_model(model_of(text))))) == 4


# What needs a number


def test_a_rank_asks_for_the_symbols_that_decide_it():
    model = model_of("g (float[a,b] x, float[n] z) => (y, w) { y = Squeeze(x)  w = Neg(z) }")
    graph, count = on_first_use(model, (1, 3), (5,))
    assert count == 2 and list(input_symbols(graph)) == ["n"]


def test_a_rank_that_data_decides_asks_for_the_operand_of_its_size():
    model = model_of("g (float[1] x, int64[2] s) => (y) { e = Expand(x, s)  y = Squeeze(e) }")
    assert on_first_use(model, (1,), [1, 3])[0].outputs[0].shape == (3,)


@pytest.mark.parametrize("flag", [False, True])
def test_a_rank_may_depend_on_what_a_branch_gave(flag):
    model = model_of("""g (bool c, float[1] x, float[3] z) => (y) {
        r = If(c) <then_branch = t () => (a) { a = Neg(x) },
                   else_branch = e () => (b) { b = Neg(z) }>
        y = Squeeze(r) }""")
    assert on_first_use(model, flag, (1,), (3,))[0].outputs[0].rank == (not flag)


def test_a_body_asks_for_an_outer_symbol_and_stays_a_loop():
    model = model_of("""g (int64 n, float[a,3] x) => (y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, s) => (d, t) {
            d = Identity(c)  q = Squeeze(x)  t = Add(s, q) }> }""")
    graph, count = on_first_use(model, 50, (1, 3))
    assert count == 1 and any(isinstance(x.op, ops.Loop) for x in graph.nodes())


def test_an_opaque_node_defines_the_symbols_of_its_results():
    model = model_of("""g (string[n] x) => (int64[1] y) {
        u, i = Unique(x)  y = Shape(i) }""")
    graph = import_graph(load_model(model))
    verify(graph)
    (unique,) = graph.sizes
    assert dims.symbols(graph.outputs[0].op.values[0]) <= unique.op.fresh


def test_onnx_runtime_gives_the_rank_of_its_own_operators():
    text = "g (float[n,4] x) => (y) { g = com.microsoft.SampleOp(x)  y = Neg(g) }"
    model = model_of(text)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    graph = import_graph(load_model(model))
    assert isinstance(graph.outputs[0].op, ops.Unary)
    assert graph.outputs[0].type == graph.inputs[0].type


# Shapes that data decides


@pytest.mark.parametrize("allowzero", [0, 1])
def test_reshape_reads_0_and_minus_1_from_data(allowzero):
    text = f"g (float[a,b] x, int64[3] s) => (y) {{ y = Reshape<allowzero = {allowzero}>(x, s) }}"
    calls = [[(4, 6), s] for s in ([2, 3, 4], [-1, 2, 2], [3, 1, -1])] + [[(0, 6), [0, 2, 3]]]
    calls += [[(0, 6), [5, 0, 0]]] if allowzero else [[(4, 6), [0, -1, 2]], [(4, 6), [0, 0, 1]]]
    model = model_of(text)
    graph = native(model, *calls)
    for wrong in [5, 5, 1], [-1, -1, 24], [-2, 3, -4], [-1, 5, 1]:
        with pytest.raises(InputError):
            run(graph, feeds_of(model, (4, 6), wrong))


def test_only_the_elements_that_data_decides_become_symbols():
    text = """g (float[n,1,4] x, int32 k) => (y, z) {
        s = Shape<end = 1>(x)  w = Cast<to = 7>(k)  u = Unsqueeze(w, zero)
        t = Concat<axis = 0>(s, u, four)
        minus = Equal(t, none)  v = Where(minus, one, t)  y = Expand(x, v)
        r = Concat<axis = 0>(one, u, one)  z = Tile(x, r) }"""
    model = model_of(text, zero=[0], one=[1], four=[4], none=[-1])
    y, z = native(model, *([(n, 1, 4), np.int32(k)] for n, k in [(2, 3), (1, 0), (0, 1)])).outputs
    assert y.shape[::2] == z.shape[::2] == (dims.symbol("n"), 4)


def test_the_one_extent_that_can_fit_stays_exact():
    text = "g (float[n,6] x, int64[1] k) => (y) { s = Concat<axis = 0>(k, w)  y = Reshape(x, s) }"
    model = model_of(text, w=[3])
    graph = native(model, [(2, 6), [4]], [(5, 6), [-1]])
    assert graph.outputs[0].shape == (2 * dims.symbol("n"), 3)
    with pytest.raises(InputError):
        run(graph, feeds_of(model, (2, 6), [5]))


@pytest.mark.parametrize("opset", [11, 21])
def test_a_dimension_that_is_0_copies_an_axis(opset):
    text = """g (float[a,b] x, float[n] z) => (y, k) {
        s = Shape(z)  t = Concat<axis = 0>(s, rest)  y = Reshape(x, t)  k = Shape(y) }"""
    native(model_of(text, opset, rest=[-1]), [(4, 6), (3,)], [(4, 6), (0,)])


# Branches


def test_branches_of_different_shapes():
    model = model_of("""g (bool c, float[n,3] x, int64[1] k) => (y, s) <int64[1] w = {3}> {
        r = If(c) <
            then_branch = t () => (a) { a = Concat<axis = 0>(x, x) },
            else_branch = e () => (b) {
                z = Concat<axis = 0>(k, w)  m = ReduceSum<keepdims = 0>(x)  b = Expand(m, z) }>
        y = Neg(r)  s = Shape(r) }""")
    calls = [[True, (2, 3), [-7]], [False, (2, 3), [5]], [True, (0, 3), [1]], [False, (1, 3), [0]]]
    assert native(model, *calls).outputs[0].shape[1] == 3


def test_what_a_branch_needs_counts_only_when_it_is_taken():
    model = model_of("""g (bool c, float[m,k] x, float[j,k] z) => (y) {
        y = If(c) <then_branch = t () => (a) { a = MatMul(x, z) },
                   else_branch = e () => (b) { b = Neg(x) }> }""")
    graph = native(model, [False, (2, 3), (5, 3)], [True, (2, 3), (3, 3)])
    with pytest.raises(InputError, match="must be equal"):
        run(graph, feeds_of(model, True, (2, 3), (5, 3)))
    assert not any(isinstance(x.op, ops.Where) for x in graph.nodes_with_spellings())


# Loops


def loop(body, limit="n"):
    """`s` becomes `t`, and `row` is stacked."""
    text = f"""g (int64 n, float[a,3] x, float[p,q] z) => (y, all) {{
        length = Shape<end = 1>(x)  count = Squeeze(length, zero)
        y, all = Loop({limit}, yes, x) <body = b (int64 i, bool c, s) => (d, t, row) {{
            {body} }}> }}"""
    return model_of(text, zero=[0], one=[1], three=[3], two=2, yes=True, top=np.float32(9))


GROWS = "t = Concat<axis = 0>(s, x)  row = ReduceSum<keepdims = 0>(t, zero)"
BY_COUNTER = """d = Identity(c)  k = Unsqueeze(i, zero)  w = Concat<axis = 0>(k, three)
    m = ReduceSum(s, zero)  e = Expand(m, w)  t = Concat<axis = 0>(x, e)  row = Neg(m)"""
NESTED = """d = Identity(c)
    t = Loop(i, yes, s) <body = inner (int64 j, bool e, v) => (f, u) {
        f = Identity(e)  k = Unsqueeze(j, zero)  r = Concat<axis = 0>(k, one)
        more = Tile(x, r)  u = Concat<axis = 0>(v, more) }>
    row = Shape(t)"""
UNTIL = f"{GROWS}  size = Size(t)  f = Cast<to = 1>(size)  d = Less(f, top)"


@pytest.mark.parametrize("limit", ["n", "count", "two"])
@pytest.mark.parametrize("body", [f"d = Identity(c)  {GROWS}", BY_COUNTER, NESTED, UNTIL])
def test_loops_whose_values_grow(body, limit):
    native(loop(body, limit), *([n, (a, 3), (1, 1)] for n, a in [(1, 1), (5, 2), (7, 1), (2, 4)]))


def test_a_trip_count_that_is_a_dimension_is_the_length_of_the_stack():
    graph = import_graph(load_model(loop(f"d = Identity(c)  {GROWS}", "count")))
    assert graph.outputs[1].shape == (dims.symbol("a"), 3)


def test_a_loop_that_never_runs_needs_nothing():
    model = loop("d = Identity(c)  row = MatMul(x, z)  t = Neg(s)")
    graph = native(model, [2, (2, 3), (3, 4)])
    assert run(graph, feeds_of(model, 0, (2, 3), (5, 4)))[1].shape == (0, 2, 4)


def test_scan_over_any_length():
    model = model_of("""g (float[k] start, float[n,k] x, float[k,n] z) => (last, all) {
        last, all = Scan(start, x, z) <
            num_scan_inputs = 2, scan_input_axes = [0, 1], scan_input_directions = [1, 0],
            scan_output_directions = [1],
            body = b (s, a, c) => (t, u) { u = Mul(s, a)  t = Sub(u, c) }> }""")
    native(model, *([(k,), (n, k), (k, n)] for n, k in [(1, 1), (5, 3), (2, 4)]))


def test_scan_of_opset_8_over_any_batch():
    text = """g (float[b,3] start, float[b,n,3] x) => (last, all) {
        last, all = Scan("", start, x) <num_scan_inputs = 1,
            body = b (float[3] s, float[3] a) => (float[3] t, float[3] u) {
                u = Mul(s, a)  t = Sub(u, a) }> }"""
    native(model_of(text, 8), *([(b, 3), (b, n, 3)] for b, n in [(1, 1), (3, 5), (2, 2)]))


# Lists

ITEMS = {
    "alike": "item = Mul(x, f)",
    "ragged": "k = Unsqueeze(i, zero)  r = Concat<axis = 0>(k, one)  item = Tile(x, r)",
}
READERS = [
    "ConcatFromSequence<axis = 0>(list)",
    "SequenceAt(list, last)",
    "SequenceAt(list, first)",
    "SequenceLength(list)",
]
STACKINGS = [f"ConcatFromSequence<axis = {a}, new_axis = {n}>(list)" for a, n in ["10", "11", "21"]]


@pytest.mark.parametrize("initial", ["SequenceEmpty()", "SequenceConstruct(x)"])
@pytest.mark.parametrize(
    ("item", "reader"),
    [*itertools.product(ITEMS, READERS), *itertools.product(["alike"], STACKINGS)],
)
def test_a_loop_that_appends_to_a_list(initial, item, reader):
    text = f"""g (int64 n, float[a,3] x) => (y, z, all) {{
        empty = {initial}
        list, z, all = Loop(n, yes, empty, x) <body = b (int64 i, bool c, l, s) => (d, m, t, f) {{
            f = Cast<to = 1>(i)  d = Less(i, stop)  t = Add(s, f)  {ITEMS[item]}
            longer = SequenceInsert(l, item)  m = SequenceInsert(longer, t) }}>
        y = {reader} }}"""
    model = model_of(text, zero=[0], one=[1], yes=True, stop=3, last=-2, first=0)
    native(model, [1, (2, 3)], [3, (1, 3)], [9, (4, 3)])


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("split", ["<axis = 1>(x)", "<keepdims = 0>(x)", "(x, two)"])
def test_a_tensor_split_into_any_number_of_parts(split, reader):
    text = f"g (float[a,b] x) => (y) {{ list = SplitToSequence{split}  y = {reader} }}"
    native(model_of(text, two=2, last=-1, first=0), [(1, 1)], [(5, 3)], [(4, 2)])


def decoder(length):
    text = f"""g (int64[{length}] start) => (tokens) {{
        tokens = Loop(many, yes, start) <body = b (int64 i, bool c, s) => (d, t) {{
            last = Slice(s, back, end)  next = Add(last, three)  goes = Less(next, stop)
            d = Squeeze(goes)  t = Concat<axis = 0>(s, next) }}> }}"""
    return model_of(text, many=200, yes=True, back=[-1], end=[2**63 - 1], three=[3], stop=[100])


def test_a_decoder_that_starts_from_a_prompt():
    native(decoder("n"), [[1]], [[5, 99]], [[7, 8, 9]])


def test_the_last_row_of_what_is_never_empty_is_one_row():
    graph = native(decoder(1), [[1]], [[99]])
    assert all(x.tensor.is_static for x in nested_nodes(graph) if isinstance(x.op, ops.Binary))


def test_a_value_that_shrinks_to_nothing():
    text = """g (int64 n, float[3] x) => (y, all) {
        y, all = Loop(n, yes, x) <body = b (int64 i, bool c, s) => (d, t, row) {
            d = Identity(c)  t = Slice(s, one, end)  row = Size(s) }> }"""
    native(model_of(text, yes=True, one=[1], end=[9]), [1, (3,)], [6, (3,)])


def test_a_loop_that_slices_by_its_counter():
    body = """d = Identity(c)  k = Unsqueeze(i, zero)  e = Add(k, one)
        r = Slice(x, k, e, zero)  t = Concat<axis = 0>(s, r)
        head = Slice(x, zero, e, zero)  row = ReduceSum(head, zero)"""
    native(loop(body), *([n, (a, 3), (1, 1)] for n, a in [(1, 1), (5, 2), (3, 4)]))
