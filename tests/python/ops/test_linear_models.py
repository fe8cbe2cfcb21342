import numpy as np
import onnx
import pytest
from scipy import special

import ortolan
from ml_support import check_ml, run_ml
from support import assert_same, load, peer, randn, run_node, single_node

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = [("LINEAR", 0), ("POLY", 2), ("POLY", 3), ("POLY", 4), ("RBF", 0), ("SIGMOID", 0)]


def floats(count, seed=1):
    return randn(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("targets", "size"), [(1, 5), (1, 300), (2, 300), (19, 5)])
def test_linear_regressor(transform, targets, size):
    weights = {"coefficients": floats(targets * size), "intercepts": floats(targets)}
    check_ml("LinearRegressor", [randn(21, size) / 4], targets=targets, post_transform=transform, **weights)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("targets", "labels"), [(2, ["no", "yes"]), (3, ["c", "a", "b"])])
def test_linear_classifier(transform, targets, labels):
    weights = {"coefficients": floats(targets * 5), "intercepts": floats(targets), "classlabels_strings": labels}
    check_ml("LinearClassifier", [randn(21, 5)], outputs=2, post_transform=transform, **weights)


def with_margins(margins, transform):
    """onnxruntime's labels, and the scores of a margin for the second class, where its own contradict the labels."""
    pairs = np.stack([-margins, margins], 1)
    scores = {"NONE": pairs, "LOGISTIC": special.expit(pairs)}.get(transform, special.softmax(pairs, 1))

    def expected(model, feeds):
        labels = peer(model, feeds)[0]
        np.testing.assert_array_equal(labels, np.where(scores.argmax(1), 9, 10))
        return [labels, scores]

    return expected


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_two_classes_share_one_margin(transform):
    weights = {"coefficients": floats(5), "intercepts": [0.25], "classlabels_ints": [10, 9]}
    expected = with_margins(randn(21, 5) @ np.float32(floats(5)) + 0.25, transform)
    check_ml("LinearClassifier", [randn(21, 5)], outputs=2, post_transform=transform, against=expected, **weights)


@pytest.mark.parametrize("x", [randn(5), randn(0, 5), randn(3, 5, dtype=np.float64), np.int64([[1, 2, 3, 4, 5]])])
def test_shapes_and_types_of_features(x):
    check_ml(
        "LinearClassifier", [x], outputs=2, coefficients=floats(15), intercepts=floats(3), classlabels_ints=[4, 2, 9]
    )


def test_spare_coefficients_are_left_unread_only_if_the_model_fixes_the_width():
    weights = {"outputs": 2, "coefficients": floats(12), "intercepts": floats(3), "classlabels_ints": [0, 1, 2]}
    model, feeds = single_node("ai.onnx.ml:LinearClassifier", [randn(3, 2)], opset=21, **weights)
    assert_same(load(model).run(None, feeds), peer(model, feeds))
    with pytest.raises(ortolan.InvalidArgument, match="needs 4 features"):
        run_node("ai.onnx.ml:LinearClassifier", [randn(3, 2)], free=True, **weights)


def machine(kernel, degree, vectors):
    return {"kernel_type": kernel, "kernel_params": [0.2, 0.5, float(degree)], "support_vectors": floats(vectors * 5)}


@pytest.mark.parametrize(("kernel", "degree"), KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, degree, one_class):
    weights = {"n_supports": 37, "coefficients": floats(37), "rho": [0.3], **machine(kernel, degree, 37)}
    check_ml("SVMRegressor", [randn(35, 5)], one_class=one_class, atol=1e-4, **weights)


def classifier(counts, kernel="RBF", degree=0, calibrated=False):
    pairs = len(counts) * (len(counts) - 1) // 2
    return {
        "vectors_per_class": counts,
        "coefficients": floats((len(counts) - 1) * sum(counts)),
        "rho": floats(pairs),
        "classlabels_ints": [10 - i for i in range(len(counts))],
        **machine(kernel, degree, sum(counts)),
        **({"prob_a": floats(pairs, 2), "prob_b": floats(pairs, 3)} if calibrated else {}),
    }


@pytest.mark.parametrize(("kernel", "degree"), KERNELS)
def test_svm_classifier_kernels(kernel, degree):
    check_ml("SVMClassifier", [randn(35, 5)], outputs=2, atol=1e-4, **classifier([3, 20, 1, 7], kernel, degree))


@pytest.mark.parametrize("counts", [[4, 5], [4, 5, 2], [1, 2, 3, 4, 5]])
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_svm_classifier_scores(counts, calibrated, transform):
    expected = peer
    if len(counts) == 2 and not calibrated and transform != "NONE":
        margins = run_ml("SVMClassifier", [randn(18, 5)], outputs=2, **classifier(counts))[1][:, 0]
        expected = with_margins(margins, transform)
    check_ml(
        "SVMClassifier",
        [randn(18, 5)],
        outputs=2,
        post_transform=transform,
        against=expected,
        **classifier(counts, calibrated=calibrated),
    )


def test_svms_without_support_vectors_are_linear():
    linear = {"kernel_params": [0.0, 0.0, 0.0], "rho": [0.5, 0.5, 0.5]}
    check_ml("SVMRegressor", [randn(9, 5)], coefficients=floats(5), **linear)
    check_ml("SVMClassifier", [randn(9, 5)], outputs=2, coefficients=floats(15), classlabels_ints=[3, 1, 2], **linear)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": floats(4)}, r"needs 4 features in each row, got float32\[2, 5\]"),
        ("LinearRegressor", {"coefficients": floats(5), "targets": 2}, "5 weights do not make 2 rows"),
        ("LinearRegressor", {"coefficients": floats(5), "intercepts": floats(2)}, "2 intercepts for 1 targets"),
        ("LinearClassifier", {"coefficients": floats(5)}, "needs class labels"),
        ("SVMRegressor", {"coefficients": floats(5)}, '"rho" has 0 elements'),
        ("SVMRegressor", {"coefficients": floats(5), "rho": [0.0], "n_supports": 9}, '"coefficients" has 5 elements'),
        ("SVMClassifier", classifier([2, 3]) | {"vectors_per_class": [6, -1]}, '"vectors_per_class" holds -1'),
        ("SVMClassifier", classifier([2, 3]) | {"vectors_per_class": [5]}, "a count of vectors for each"),
        ("SVMClassifier", classifier([2, 3]) | {"support_vectors": floats(7)}, "do not make 5 vectors"),
        ("SVMClassifier", classifier([2, 3]) | {"prob_a": [1.0]}, '"prob_b" has 0 elements'),
    ],
)
def test_malformed_models(op, attributes, message):
    with pytest.raises(Exception, match=message):
        run_ml(op, [randn(2, 5)], outputs=2 if "Classifier" in op else 1, **attributes)


def test_casts_may_be_added_without_importing_their_domain():
    """As onnxruntime's float16 tool does."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["ai.onnx.ml" : 1]>
        g (double[1, 2] x) => (float[1, 1] y) {
            narrow = Cast<to=1>(x)  y = ai.onnx.ml.LinearRegressor<coefficients=[2.0, 3.0]>(narrow) }""")
    feeds = {"x": np.ones((1, 2))}
    assert_same(load(model).run(None, feeds), peer(model, feeds))
