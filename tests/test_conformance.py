"""The ONNX standard's own operator tests: all in the interpreter, and a fixed part natively."""

import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import satura.backend
from satura.ir.errors import UnsupportedError
from satura.onnx_io.tensors import DTYPES
from support.expansions import interpreted

#: These expect particular random draws, or the rounding of one implementation.
UNCHECKABLE = r"bernoulli|training_dropout(?!_zero_ratio)|logsoftmax_small.*_expanded|dft_inverse"
DECLINED = r"image_decoder|tree_ensemble|dilations_large_count_include_pad_is_1_ceil_mode_is_True"

NATIVE = """
    argmax_negative_axis_keepdims_example_select_last_index attention_4d_causal_fp16
    attention_4d_gqa_with_past_and_present averagepool_2d_pads_count_include_pad
    bitshift_right_uint8 cast_FLOAT_to_FLOAT16 col2im_pads compress_1 conv_with_strides_padding
    convinteger_with_padding convtranspose_pads cumsum_1d_reverse_exclusive det_nd dft_rfft
    dynamicquantizelinear einsum_batch_matmul gathernd_example_int32_batch_dim1 gemm_all_attributes
    gridsample_bicubic gru_seq_length if layer_normalization_3d_axis1_epsilon loop11
    lstm_with_peepholes matmulinteger maxpool_with_argmax_2d_precomputed_strides
    mod_mixed_sign_int8 nonmaxsuppression_two_classes nonzero_example onehot_negative_indices
    qlinearconv qlinearmatmul_3D_int8_float32 reduce_max_empty_set reflect_pad
    resize_downsample_scales_cubic_antialias roialign_aligned_true rotary_embedding_interleaved
    scan9_multi_state scatternd_max sce_mean_weight_ii_3d slice_neg_steps top_k_smallest
    unique_sorted_with_axis_3d
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        everything = collect_testcases(None)
    return {
        case.name.removeprefix("test_"): case
        for case in everything
        if not re.search(UNCHECKABLE, case.name)
        and all(
            value.type.tensor_type.elem_type in DTYPES
            for value in [*case.model.graph.input, *case.model.graph.output]
        )
    }


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case, run):
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        actual = run(case.model, dict(zip(names, map(as_array, inputs))))
        for got, want in zip(actual, map(as_array, outputs), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), case.name
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, case.name)
                continue
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            wide = got.astype(float), want.astype(float)
            np.testing.assert_allclose(*wide, rtol, case.atol, err_msg=case.name)


def test_every_case_in_the_interpreter(cases):
    assert len(cases) > 1000
    for name, case in cases.items():
        if re.search(DECLINED, name):
            with pytest.raises(UnsupportedError):
                check(case, interpreted)
        else:
            check(case, interpreted)


@pytest.mark.parametrize("name", NATIVE)
def test_natively(cases, name):
    def run(model, feeds):
        return satura.backend.run_model(model, feeds, fallback=False, verify=False, threads=1)

    check(cases[name], run)
