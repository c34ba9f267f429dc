"""The ai.onnx.ml operators and TfIdfVectorizer against ONNX Runtime."""

import numpy as np
import pytest

from satura.ir.errors import UnsupportedError
from support.dynamic import check_sizes
from support.expansions import check, integers, normal

X = np.vstack([normal(4, 3), np.zeros((1, 3), np.float32)])
ML = {"domain": "ai.onnx.ml", "opset": 1}


def test_preprocessing():
    check("Scaler", X, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0], **ML)
    check("Scaler", integers(0, 9, 2, 3), offset=[1.5], scale=[0.5], **ML)
    check("Binarizer", X, threshold=0.3, **ML)
    check("ArrayFeatureExtractor", X, np.array([2, 0]), **ML)
    check("ArrayFeatureExtractor", X[0], np.array([[2], [0]]), **ML)
    for norm in "MAX", "L1", "L2":
        check("Normalizer", X, norm=norm, **ML)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize("labels", [[0, 1], [5, 7], [7, 3, 9, 4]])
def test_linear_classifier(transform, labels):
    count = len(labels)
    weights = {"coefficients": normal(3 * count).tolist(), "intercepts": normal(count).tolist()}
    attributes = {"classlabels_ints": labels, "post_transform": transform}
    check("LinearClassifier", X, outputs=2, **weights, **attributes, **ML)


def test_linear_regressor():
    weights = {"coefficients": normal(6).tolist(), "intercepts": [1.0, 2.0]}
    check("LinearRegressor", X, targets=2, **weights, **ML)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("skip", [0, 2, 50])
def test_tf_idf(mode, skip):
    pool = {
        "pool_int64s": [0, 2, 0, 1, 1, 1, 2, 1, 0],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [3, 0, 4, 1, 2],
        "weights": [0.5, 1.5, 2.5, 3.5, 4.5],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": skip}
    check("TfIdfVectorizer", integers(0, 3, 2, 12), mode=mode, **pool, **lengths)


def test_n_grams_that_share_a_column():
    pool = {"pool_int64s": [1, 2, 3], "ngram_counts": [0], "ngram_indexes": [1, 0, 1]}
    options = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, **pool}
    text = np.array([1, 1, 2, 3, 3, 3])
    check("TfIdfVectorizer", text, mode="TF", **options)
    with pytest.raises(UnsupportedError, match="share a column"):
        check("TfIdfVectorizer", text, mode="IDF", **options)


def test_scaler_leaves_features_on_another_axis_to_the_runtime():
    options = {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0], **ML}
    check("Scaler", normal(2, 3, 3), **options)
    with pytest.raises(UnsupportedError, match="last axis"):
        check("Scaler", normal(2, 3, 2), **options)


@pytest.mark.parametrize("missing", [np.nan, 0.0])
@pytest.mark.parametrize("values", [[7.0], [7.0, 8.0, 9.0], [7.0, 8.0]])
def test_imputer(missing, values):
    x = np.where(normal(5, 3, seed=1) > 0.5, np.nan, X).astype(np.float32)
    attributes = {"imputed_value_floats": values, "replaced_value_float": missing, **ML}
    for operand in x, x[4], np.stack([x, x], 2):
        check("Imputer", operand, **attributes)
    check_sizes("Imputer", [(x,), (x[:1, :2],), (x[:0],)], **attributes)


def test_imputer_of_integers():
    attributes = {"imputed_value_int64s": [2**60 + 1, 5, 6], "replaced_value_int64": -1, **ML}
    check("Imputer", integers(-1, 2, 4, 3), **attributes)


@pytest.mark.parametrize("categories", [[1, 5, -2], [1, 0, 2, 1]])
def test_one_hot_encoder(categories):
    floats = np.float32([[1.7, -0.5], [np.nan, 2], [-2.5, 1e30]])
    for x in integers(-2, 6, 4, 2), floats, floats.astype(np.float64), np.int64(1):
        check("OneHotEncoder", x, cats_int64s=categories, **ML)


def test_one_hot_encoder_may_refuse_unknown_categories():
    calls = [(np.array([5, 1]),), (np.array([1, 4, 5]),), (np.array([], np.int64),)]
    check_sizes("OneHotEncoder", calls, refused=1, cats_int64s=[1, 5], zeros=0, **ML)
