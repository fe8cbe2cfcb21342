"""scikit-learn's estimators, exported by skl2onnx, against scikit-learn's own answers."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import (
    calibration,
    cluster,
    compose,
    cross_decomposition,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from support import load, randn

pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")]

TRAIN, TEST = randn(150, 6), randn(70, 6)
SIGNAL = TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2] + randn(150) / 3
LABELS = {2: np.where(SIGNAL > 0, "yes", "no"), 3: np.digitize(SIGNAL, [-0.5, 0.5]) * 5}
FEW = {"n_estimators": 7}


def fitted(estimator, x=TRAIN, y=SIGNAL):
    estimator = clone(estimator)
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return estimator.set_params(**seeds).fit(x, y)


def answers(estimator, x=TEST, **options):
    return load(to_onnx(estimator, x[:1], options=options or None)).run(None, {"X": x})


def assert_close(actual, expected):
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=1e-3, atol=1e-4)


def name_of(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        naive_bayes.GaussianNB(),
        naive_bayes.BernoulliNB(),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier((8,), max_iter=20),
        svm.SVC(probability=True),
        svm.NuSVC(kernel="poly", probability=True),
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(**FEW),
        ensemble.ExtraTreesClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        ensemble.AdaBoostClassifier(**FEW),
        ensemble.BaggingClassifier(**FEW),
        calibration.CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    ],
    ids=name_of,
)
def test_classifiers_through_zip_map(estimator, classes):
    model = fitted(estimator, y=LABELS[classes])
    labels, maps = answers(model)
    assert labels.tolist() == model.predict(TEST).tolist()
    assert_close([[each[label] for label in model.classes_] for each in maps], model.predict_proba(TEST))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="sigmoid"),
        discriminant_analysis.LinearDiscriminantAnalysis(),  # skl2onnx writes other probabilities for two classes.
    ],
    ids=name_of,
)
def test_labels(estimator, classes):
    model = fitted(estimator, y=LABELS[classes])
    assert answers(model)[0].tolist() == model.predict(TEST).tolist()


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        linear_model.BayesianRidge(),
        cross_decomposition.PLSRegression(),
        neighbors.KNeighborsRegressor(),
        neural_network.MLPRegressor(hidden_layer_sizes=(8,), max_iter=20),
        svm.SVR(),
        svm.LinearSVR(),
        svm.OneClassSVM(),
        ensemble.RandomForestRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW),
        ensemble.AdaBoostRegressor(**FEW),
        ensemble.IsolationForest(n_estimators=3, max_samples=16),
        ensemble.VotingRegressor([("line", linear_model.Ridge()), ("tree", tree.DecisionTreeRegressor())]),
        cluster.KMeans(3, n_init=1),
        mixture.GaussianMixture(2),
    ],
    ids=name_of,
)
def test_predictors(estimator):
    model = fitted(estimator)
    exported = to_onnx(model, TEST[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    assert_close(load(exported).run(None, {"X": TEST})[0], model.predict(TEST))


@pytest.mark.parametrize(
    "estimator", [tree.DecisionTreeRegressor(), multioutput.MultiOutputRegressor(linear_model.Ridge())], ids=name_of
)
def test_several_targets(estimator):
    model = fitted(estimator, y=np.stack([SIGNAL, TRAIN[:, 3]], 1))
    assert_close(answers(model)[0], model.predict(TEST))


@pytest.mark.parametrize("options", [{}, {"optim": "cdist"}])
def test_gaussian_process_in_float64(options):
    model = fitted(gaussian_process.GaussianProcessRegressor(optimizer=None), TRAIN.astype(np.float64))
    assert_close(answers(model, TEST.astype(np.float64), **options)[0], model.predict(TEST))


@pytest.mark.parametrize(
    "estimator",
    [
        preprocessing.RobustScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.Binarizer(),
        preprocessing.PolynomialFeatures(),
        preprocessing.PowerTransformer(),
        preprocessing.KBinsDiscretizer(encode="onehot-dense", strategy="uniform"),
        decomposition.PCA(3),
        decomposition.KernelPCA(3, kernel="rbf"),
        feature_selection.SelectKBest(feature_selection.f_regression, k=3),
    ],
    ids=name_of,
)
def test_transformers(estimator):
    model = fitted(estimator)
    assert_close(answers(model)[0], model.transform(TEST))


def test_columns_of_mixed_types():
    def frame(x, towns):
        rng = np.random.default_rng(len(x))
        return pd.DataFrame({
            "age": np.where(x[:, 5] > 1, np.nan, x[:, 0]),
            "fare": x[:, 1],
            "town": pd.Series(rng.choice(towns, len(x)), dtype=object),
            "size": pd.Series(rng.choice(["S", "M", "L"], len(x)), dtype=object),
            "deck": rng.integers(3, size=len(x)),
        })  # fmt: skip

    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age", "fare"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["town", "deck"]),
        (preprocessing.OrdinalEncoder(), ["size"]),
    )
    train, test = frame(TRAIN, ["Zürich", "Oslo"]), frame(TEST, ["Zürich", "Oslo", "Lima"])
    model = fitted(make_pipeline(columns, linear_model.LogisticRegression()), train, LABELS[3])
    feeds = {name: test[[name]].to_numpy() for name in test}
    labels, probabilities = load(to_onnx(model, train[:1], options={"zipmap": False})).run(None, feeds)
    assert labels.tolist() == model.predict(test).tolist()
    assert_close(probabilities, model.predict_proba(test))


@pytest.mark.parametrize(
    "vectorizer",
    [
        feature_extraction.text.CountVectorizer(),
        feature_extraction.text.CountVectorizer(binary=True, lowercase=False),
        feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2)),
        feature_extraction.text.TfidfVectorizer(stop_words=["the", "and"], norm="l1"),
    ],
    ids=name_of,
)
def test_text(vectorizer):
    rng = np.random.default_rng(0)
    words = ["The", "the", "and", "bird", "Bird", "sings,", "sleeps.", "at", "dawn", "42", "dusk!"]
    texts = np.array([" ".join(rng.choice(words, rng.integers(12))) for _ in range(170)], object)
    model = fitted(make_pipeline(vectorizer, linear_model.LogisticRegression()), texts[:150], LABELS[2])
    exported = to_onnx(model, initial_types=[("X", StringTensorType([None, 1]))], options={"zipmap": False})
    assert_close(load(exported).run(None, {"X": texts[150:, None]})[1], model.predict_proba(texts[150:]))


def test_dictionaries():
    records = [{"a": row[0], "b": row[1]} if row[5] > 0 else {"c": row[2]} for row in TRAIN.tolist()]
    model = fitted(make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge()), records)
    declared = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    session = load(to_onnx(model, initial_types=[("X", declared)]))
    assert_close([session.run(None, {"X": record})[0] for record in records[:9]], model.predict(records[:9]))
