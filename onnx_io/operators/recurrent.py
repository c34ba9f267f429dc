"""RNN, GRU and LSTM: one product for the inputs of all steps, then a loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from satura.ir import build
from satura.ir.dims import Dim
from satura.ir.dtypes import DType
from satura.ir.graph import Node
from satura.ir.ops import Combine, UnaryFn
from satura.ir.types import agreed, require
from satura.onnx_io.context import Context
from satura.onnx_io.operators.bodies import Iteration, repeat
from satura.onnx_io.operators.elementwise import widened
from satura.onnx_io.operators.extents import conformed, with_extent
from satura.onnx_io.operators.gather_scatter import reversed_sequences
from satura.onnx_io.operators.idioms import chosen, element, flipped, require_rank
from satura.onnx_io.registry import converter

Activation = Callable[[Node], Node]
#: Multiplies rows by one direction's matrix of bytes, with one scale for all the rows. It is also
#: given the position of the weights among the node's inputs, and the direction's number.
QuantizedProduct = Callable[[Node, Node, int, int], Node]

#: For each direction that the node runs, whether it goes backward in time.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Direction:
    """The parameters of one direction. Gates lie side by side on the last axis."""

    #: [hidden, gates * hidden]
    recurrence: Node
    #: Multiplies hidden states by all of that.
    recall: Callable[[Node], Node]
    input_bias: Node
    recurrent_bias: Node
    peepholes: Node | None
    activations: Sequence[Activation]

    @property
    def bias(self) -> Node:
        return build.add(self.input_bias, self.recurrent_bias)


#: From one step's projected input and the state, the next state. The hidden state comes first.
Cell = Callable[[Node, Sequence[Node]], list[Node]]
#: The bias that can be added to all steps at once, and the cell.
CellMaker = Callable[[Context, _Direction], tuple[Node, Cell]]


@converter("RNN")
def rnn(ctx: Context) -> list[Node]:
    return _layer(ctx, _rnn_cell, gates=1, states=1, activations=("Tanh",))


@converter("GRU")
def gru(ctx: Context) -> list[Node]:
    return _layer(ctx, _gru_cell, gates=3, states=1, activations=("Sigmoid", "Tanh"))


@converter("LSTM")
def lstm(ctx: Context, quantized: QuantizedProduct | None = None) -> list[Node]:
    """If `quantized`, W and R are bytes that have their gates on the last axis."""
    activations = ("Sigmoid", "Tanh", "Tanh")
    return _layer(ctx, _lstm_cell, gates=4, states=2, activations=activations, quantized=quantized)


def _rnn_cell(ctx: Context, weights: _Direction) -> tuple[Node, Cell]:
    (activate,) = weights.activations

    def cell(x: Node, state: Sequence[Node]) -> list[Node]:
        return [activate(_clipped(ctx, build.add(weights.recall(state[0]), x)))]

    return weights.bias, cell


def _gru_cell(ctx: Context, weights: _Direction) -> tuple[Node, Cell]:
    gate, activate = weights.activations
    linear_first = ctx.attribute("linear_before_reset", 0)
    size = weights.recurrence.shape[0]

    def cell(x: Node, state: Sequence[Node]) -> list[Node]:
        (hidden,) = state
        x_gates, x_new = build.split(x, 1, [2 * size, size])
        if linear_first:
            product = build.add(weights.recall(hidden), weights.recurrent_bias)
            h_gates, h_new = build.split(product, 1, [2 * size, size])
        else:
            r_gates, r_new = build.split(weights.recurrence, 1, [2 * size, size])
            h_gates = build.matmul(hidden, r_gates)
        update, reset = _gates(gate(_clipped(ctx, build.add(h_gates, x_gates))), 2)
        if linear_first:
            recalled = build.mul(reset, h_new)
        else:
            recalled = build.matmul(build.mul(reset, hidden), r_new)
        new = activate(_clipped(ctx, build.add(recalled, x_new)))
        return [build.add(build.mul(build.sub(1, update), new), build.mul(update, hidden))]

    return weights.input_bias if linear_first else weights.bias, cell


def _lstm_cell(ctx: Context, weights: _Direction) -> tuple[Node, Cell]:
    activate_gate, activate_new, activate_output = weights.activations
    peepholes = _gates(weights.peepholes, 3) if weights.peepholes else None

    def gate(sums: list[Node], index: int, memory: Node) -> Node:
        value = sums[index]
        if peepholes:
            value = build.add(value, build.mul(peepholes[index], memory))
        return activate_gate(_clipped(ctx, value))

    def cell(x: Node, state: Sequence[Node]) -> list[Node]:
        hidden, memory = state
        # ONNX orders the gates as input, output, forget, cell.
        sums = _gates(build.add(weights.recall(hidden), x), 4)
        admit = gate(sums, 0, memory)
        keep = build.sub(1, admit) if ctx.attribute("input_forget") else gate(sums, 2, memory)
        new = activate_new(_clipped(ctx, sums[3]))
        memory = build.add(build.mul(keep, memory), build.mul(admit, new))
        return [build.mul(gate(sums, 1, memory), activate_output(memory)), memory]

    return weights.bias, cell


def _gates(x: Node, count: int) -> list[Node]:
    return build.split(x, -1, [x.shape[-1] // count] * count)


def _clipped(ctx: Context, x: Node) -> Node:
    limit = ctx.attribute("clip")
    return x if limit is None else build.clip(x, -limit, limit)


def _layer(
    ctx: Context,
    make_cell: CellMaker,
    gates: int,
    states: int,
    activations: tuple[str, ...],
    quantized: QuantizedProduct | None = None,
) -> list[Node]:
    """The hidden state of every step, then the last value of each state."""
    backward = chosen(ctx, "direction", _DIRECTIONS, "forward")
    batch_first = ctx.attribute("layout", 0)

    def time_major(x: Node) -> Node:
        return build.move_axis(x, 0, 1) if batch_first else x

    x = time_major(widened(require_rank(ctx.input(0), "X", 3)))
    # A state of fixed batch size fixes that of X.
    for given in filter(None, map(ctx.optional, range(5, 5 + states))):
        x = with_extent(
            x, 1, agreed(x.shape[1], require_rank(given, "a state", 3).shape[1 - batch_first])
        )
    count, batch = len(backward), x.shape[1]
    size = require_rank(ctx.input(2), "R", 3).shape[1 if quantized else 2]
    size = agreed(size, ctx.attribute("hidden_size", size))

    def operand(index: int, role: str, *shape: Dim) -> Node:
        given = ctx.optional(index)
        if given is None:
            return build.full(shape, 0, x.dtype)
        return widened(conformed(given, shape, role))

    def matrices(index: int, role: str, depth: Dim) -> list[Node]:
        """For each direction, [depth, gates * size]."""
        if quantized:
            given = conformed(ctx.input(index), (count, depth, gates * size), role)
            return [element(given, 0, i) for i in range(count)]
        given = operand(index, role, count, gates * size, depth)
        return [build.transpose(element(given, 0, i), (1, 0)) for i in range(count)]

    def times(matrix: Node, index: int, direction: int, rows: Node) -> Node:
        return (
            quantized(rows, matrix, index, direction) if quantized else build.matmul(rows, matrix)
        )

    projections, recurrences = matrices(1, "W", x.shape[2]), matrices(2, "R", size)
    x = with_extent(x, 2, projections[0].shape[0])
    lengths = ctx.optional(4)
    lengths = lengths and build.cast(conformed(lengths, [batch], "sequence_lens"), DType.I64)
    if quantized and lengths:  # steps that no sequence reaches do not count toward the scale
        longest = build.reduce(Combine.GREATEST, lengths, [0])
        x = build.where(build.less(build.iota(x.shape[0], 0, 3), longest), x, 0)
    biases = operand(3, "B", count, 2 * gates * size)
    peepholes = ctx.optional(7) and operand(7, "P", count, 3 * size)
    state_shape = (batch, count, size) if batch_first else (count, batch, size)
    initial = [time_major(operand(5 + i, "an initial state", *state_shape)) for i in range(states)]
    functions = _activations(ctx, activations * count)

    runs = []
    for index, is_backward in enumerate(backward):
        input_bias, recurrent_bias = _gates(element(biases, 0, index), 2)
        weights = _Direction(
            recurrences[index],
            partial(times, recurrences[index], 2, index),
            input_bias,
            recurrent_bias,
            peepholes and element(peepholes, 0, index),
            functions[index * len(activations) : (index + 1) * len(activations)],
        )
        bias, cell = make_cell(ctx, weights)
        rows = build.reshape(x, (x.shape[0] * batch, x.shape[2]))
        product = times(projections[index], 1, index, rows)
        projected = build.reshape(build.add(product, bias), (x.shape[0], batch, gates * size))
        state = [element(value, 0, index) for value in initial]
        if quantized and lengths:
            runs.append(_run_with_shared_scale(ctx, cell, projected, state, lengths, is_backward))
        else:
            runs.append(_run(cell, projected, state, lengths, is_backward))

    *finals, histories = zip(*runs)
    history = build.stack(histories, 1)
    outputs = [
        build.move_axis(history, 2, 0) if batch_first else history,
        *(time_major(build.stack(values, 0)) for values in finals),
    ]
    return [build.cast(value, ctx.input(0).dtype) for value in outputs]


def _run(
    cell: Cell,
    inputs: Node,
    state: Sequence[Node],
    lengths: Node | None,
    backward: bool,
    hides_ended: bool = False,
) -> list[Node]:
    """The last states, then the hidden state of every step. Steps past a length give zeros.

    With `hides_ended`, the cell sees those zeros too.
    """
    steps, lengths = inputs.shape[0], lengths and build.along(lengths, 0, 2)

    def step(index: Node, before: Sequence[Node]) -> Iteration:
        time = build.sub(steps - 1, index) if backward else index
        hidden, *others = before
        if lengths and hides_ended:
            hidden = build.where(build.less_or_equal(time, lengths), hidden, 0)
        after = cell(build.gather(inputs, time), [hidden, *others])
        if lengths is None:
            return Iteration(after, [after[0]])
        running = build.less(time, lengths)
        kept = [build.where(running, new, old) for new, old in zip(after, before)]
        return Iteration(kept, [build.where(running, after[0], 0)])

    *finals, history = repeat(steps, state, step)
    if lengths is not None:
        finals = [build.where(build.less(0, lengths), value, 0) for value in finals]
    return [*finals, flipped(history, 0) if backward else history]


def _run_with_shared_scale(
    ctx: Context, cell: Cell, inputs: Node, state: Sequence[Node], lengths: Node, backward: bool
) -> list[Node]:
    """`_run` for sequences that share a scale, so that it matters which states meet in a step.

    In ONNX Runtime all start together, also backward. One that has ended leaves its output.
    """

    def ordered(x: Node) -> Node:
        return reversed_sequences(x, lengths, 0, 1) if backward else x

    *finals, history = _run(cell, ordered(inputs), state, lengths, False, ctx.wants(0))
    return [*finals, ordered(history)]


def _elu(x: Node, alpha: float) -> Node:
    below = build.mul(build.sub(build.unary(UnaryFn.EXP, x), 1), alpha)
    return build.where(build.less(x, 0), below, x)


def _affine(x: Node, alpha: float, beta: float) -> Node:
    return build.add(build.mul(x, alpha), beta)


_tanh = partial(build.unary, UnaryFn.TANH)

#: Each function, with the defaults of the parameters that it takes: none, alpha, or both.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    "relu": (partial(build.unary, UnaryFn.RELU), ()),
    "tanh": (_tanh, ()),
    "sigmoid": (partial(build.unary, UnaryFn.SIGMOID), ()),
    "softplus": (partial(build.unary, UnaryFn.SOFTPLUS), ()),
    "softsign": (lambda x: build.div(x, build.add(build.unary(UnaryFn.ABS, x), 1)), ()),
    "elu": (_elu, (1.0,)),
    "leakyrelu": (lambda x, alpha: build.where(build.less(x, 0), build.mul(x, alpha), x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: build.where(build.less(alpha, x), x, 0), (1.0,)),
    "affine": (_affine, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: build.mul(_tanh(build.mul(x, beta)), alpha), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: build.clip(_affine(x, alpha, beta), 0, 1), (0.2, 0.5)),
}


def _activations(ctx: Context, defaults: tuple[str, ...]) -> list[Activation]:
    """The node's functions. Each takes the next alpha and beta only if it has that parameter."""
    names = ctx.attribute("activations", defaults)[: len(defaults)]
    require(len(names) == len(defaults), f"there must be {len(defaults)} activations")
    given = {key: iter(ctx.attribute(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"{name!r} is not an activation")
        function, parameters = _ACTIVATIONS[name.lower()]
        values = {key: next(given[key], default) for key, default in zip(given, parameters)}
        functions.append(partial(function, **values))
    return functions
