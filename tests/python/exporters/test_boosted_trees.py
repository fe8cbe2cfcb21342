"""LightGBM and XGBoost, exported by onnxmltools, against their own answers on rows with missing values."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from support import load, randn

SIZE = {"n_estimators": 20, "n_jobs": 1, "random_state": 0}


def table(rows):
    """The last column is a category. Whether a value is missing says something of the answer."""
    x = randn(rows, 6)
    x[:, 5] = np.random.default_rng(rows).integers(12, size=rows)
    signal = x[:, 0] + x[:, 1] * x[:, 2] + (x[:, 5] % 3 - 1)
    x[randn(rows, 6, seed=1) + signal[:, None] / 2 > 1] = np.nan
    return x, signal


TRAIN, SIGNAL = table(1500)
TEST = table(600)[0]


def check(model, convert, **options):
    session = load(convert(model, initial_types=[("x", FloatTensorType([None, 6]))], **options))
    for x in (TEST, TEST[:1]):
        outputs = session.run(None, {"x": x})
        np.testing.assert_allclose(outputs[0].ravel(), model.predict(x), rtol=1e-4, atol=1e-5)
        if hasattr(model, "predict_proba"):
            scores = [list(row.values()) if isinstance(row, dict) else row for row in outputs[1]]
            np.testing.assert_allclose(scores, model.predict_proba(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cuts", [[0], [-1, 0, 1]])
@pytest.mark.parametrize("zipmap", [False, True])
def test_lightgbm_classifier(cuts, zipmap):
    model = lightgbm.LGBMClassifier(verbose=-1, **SIZE).fit(TRAIN, np.digitize(SIGNAL, cuts))
    check(model, onnxmltools.convert_lightgbm, zipmap=zipmap)


@pytest.mark.parametrize("categories", [[], [5]])
@pytest.mark.parametrize("objective", ["regression", "poisson"])
def test_lightgbm_regressor(categories, objective):
    model = lightgbm.LGBMRegressor(verbose=-1, objective=objective, **SIZE)
    check(model.fit(TRAIN, SIGNAL - SIGNAL.min(), categorical_feature=categories), onnxmltools.convert_lightgbm)


@pytest.mark.parametrize("cuts", [[0], [-1, 0, 1]])
def test_xgboost_classifier(cuts):
    check(xgboost.XGBClassifier(**SIZE).fit(TRAIN, np.digitize(SIGNAL, cuts)), onnxmltools.convert_xgboost)


@pytest.mark.parametrize("depth", [3, 14])
def test_xgboost_regressor(depth):
    check(xgboost.XGBRegressor(max_depth=depth, **SIZE).fit(TRAIN, SIGNAL), onnxmltools.convert_xgboost)
