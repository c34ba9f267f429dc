"""Attention uses the fused primitive where that computes the same."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from satura.ir import ops
from support.expansions import assert_outputs, expanded, interpreted, normal, one_node

Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
HIDES_A_ROW = np.array([[1, 0, 1, 1, 0], [0] * 5, [1] * 5], bool)


@pytest.mark.parametrize(
    ("operands", "attributes", "is_fused"),
    [
        ((), {"is_causal": 1}, True),
        ((HIDES_A_ROW,), {"scale": 0.3}, True),
        ((None, K, V), {"is_causal": 1, "left_window_size": 2, "outputs": 3}, True),
        ((), {"softcap": 2.0}, False),
        ((HIDES_A_ROW,), {"outputs": 4, "qk_matmul_output_mode": 3}, False),
    ],
)
def test_attention(operands, attributes, is_fused):
    model, feeds = one_node("Attention", Q, K, V, *operands, opset=25, **attributes)
    assert_outputs(interpreted(model, feeds), ReferenceEvaluator(model).run(None, feeds))
    assert is_fused == any(isinstance(x.op, ops.Attention) for x in expanded(model, feeds).nodes())


def test_a_nan_query_is_not_taken_for_a_hidden_row():
    (y,) = interpreted(*one_node("Attention", Q * np.nan, K, V, HIDES_A_ROW, opset=25))
    assert np.isnan(y[:, :, [0, 2]]).all() and not y[:, :, 1].any()
