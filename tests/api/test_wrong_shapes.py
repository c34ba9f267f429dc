"""A wrong shape is an error that names the input and the dimension, and the session lives on."""

import numpy as np
import pytest

import satura
from support.wrong_shapes import CASES


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_wrong_shape_is_named_and_the_session_lives_on(case):
    session = satura.optimize(case.model, fallback=False).session()
    with pytest.raises(case.error) as raised:
        session.run(None, case.wrong)
    assert all(words in str(raised.value) for words in case.words), raised.value
    np.testing.assert_allclose(session.run(None, case.right)[0], case.answer, 1e-4, 1e-4)
