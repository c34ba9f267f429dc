"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest

from satura.ir import ops
from satura.ir.errors import ModelError
from support.expansions import (
    Fixed,
    assert_outputs,
    check,
    expanded,
    interpreted,
    normal,
    one_node,
    runtime_outputs,
)

STEPS, BATCH, FEATURES, HIDDEN = 6, 3, 5, 4
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op_type, direction="forward", lengths=None, steps=STEPS):
    """The operands and attributes of a layer with every optional input."""
    count, rows = 1 + (direction == "bidirectional"), GATES[op_type] * HIDDEN
    operands = [
        normal(steps, BATCH, FEATURES),
        Fixed(normal(count, rows, FEATURES)),
        Fixed(normal(count, rows, HIDDEN) / 2),
        Fixed(normal(count, 2 * rows)),
        lengths and np.array(lengths, np.int32),
        normal(count, BATCH, HIDDEN),
    ]
    if op_type == "LSTM":
        operands += [normal(count, BATCH, HIDDEN, seed=1), normal(count, 3 * HIDDEN)]
    outputs = 3 if op_type == "LSTM" else 2
    return operands, {"hidden_size": HIDDEN, "direction": direction, "outputs": outputs}


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [6, 2, 0]])
def test_directions_and_lengths(op_type, direction, lengths):
    operands, attributes = layer(op_type, direction, lengths)
    check(op_type, *operands, **attributes)


@pytest.mark.parametrize(
    ("op_type", "extra"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.7}),
        ("GRU", {"clip": 0.7, "linear_before_reset": 1}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"clip": 0.7, "activations": ["Relu"]}),
        ("GRU", {"activations": ["Sigmoid", "Elu"], "activation_alpha": [0.8]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
                "activation_alpha": [0.3, 0.7],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
)
def test_variants(op_type, extra):
    operands, attributes = layer(op_type)
    check(op_type, *operands, **attributes, **extra)


def test_batch_first_layout():
    operands, attributes = layer("GRU", "bidirectional")
    history, last = runtime_outputs(*one_node("GRU", *operands, **attributes))
    for index in 0, 5:
        operands[index] = operands[index].swapaxes(0, 1)
    actual = interpreted(*one_node("GRU", *operands, layout=1, **attributes))
    assert_outputs(actual, [history.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_only_the_recurrent_product_is_in_the_loop():
    operands, attributes = layer("LSTM")
    graph = expanded(*one_node("LSTM", *operands, **attributes))
    (loop,) = (x.op for x in graph.nodes() if isinstance(x.op, ops.Loop))
    (product,) = (x for x in loop.body.nodes() if isinstance(x.op, ops.MatMul))
    assert product.inputs[1].is_constant
    assert product.inputs[1].shape == (HIDDEN, 4 * HIDDEN)


def test_one_step_needs_no_loop():
    operands, attributes = layer("LSTM", steps=1)
    check("LSTM", *operands, **attributes)
    graph = expanded(*one_node("LSTM", *operands, **attributes))
    assert not any(isinstance(x.op, ops.Loop) for x in graph.nodes())


def test_weights_must_fit():
    operands, attributes = layer("GRU")
    with pytest.raises(ModelError, match=r"W must have shape \[1, 16, 5\]"):
        interpreted(*one_node("LSTM", *operands, **attributes))
