"""Fitted models: what `convert` is given, and how to get the source's own answers."""

import copy
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from routes.dice import Entry
from routes.learners import (
    BOOSTERS,
    LEARNERS,
    any_suits,
    for_task,
    is_complete,
    is_numeric,
    suits_xgboost,
    xgboost,
)
from routes.programs import draw_program
from routes.steps import KEPT, PREPARATIONS, by_column

#: By library, the keywords that ask for raw scores, and for the rounds from `a` up to `b`.
RAW = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}
RANGES = {
    "xgboost": lambda a, b: {"iteration_range": (a, b)},
    "lightgbm": lambda a, b: {"start_iteration": a, "num_iteration": b - a},
    "catboost": lambda a, b: {"ntree_start": a, "ntree_end": b},
}


@dataclass
class Model:
    given: object  # to `convert`
    methods: dict  # from the name of a converted model's method to the source's, on a copy
    text: str
    rounds: Callable | None = None  # one of RANGES
    refit: Callable | None = None  # fits `given` again, on other rows
    leaves: Callable | None = None  # the source's counterpart of `apply`
    score: Callable | None = None  # the source's, with `y` for a target
    y: np.ndarray | None = None


def library_of(estimator):
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return type(estimator).__module__.partition(".")[0]


def describe(estimator):
    """On one line, without the settings that XGBoost lists although they are unset."""
    return re.sub(r"\w+=None, ", "", " ".join(repr(estimator).split()))


def model_of(fitted, data, y):
    source, library = copy.deepcopy(fitted), library_of(fitted)
    names = ("predict", "predict_proba", "decision_function")
    methods = {name: getattr(source, name) for name in names if hasattr(source, name)}
    if library in RAW:
        methods["predict_raw"] = partial(source.predict, **RAW[library])

    def refit():
        other = data.X.copy()
        other[data.numbers] = other[data.numbers] * 2 + 1
        fitted.fit(data.as_trained(other), y[::-1])

    leaves, score = leaves_of(source), getattr(source, "score", None)
    return Model(fitted, methods, describe(fitted), RANGES.get(library), refit, leaves, score, y)


def leaves_of(source):
    """A function from rows to their leaf in each tree, if the source has one."""
    if type(source) is Pipeline:
        last = leaves_of(source[-1])
        return last and (lambda X: last(source[:-1].transform(X)))
    if library_of(source) == "lightgbm":
        return partial(source.predict, pred_leaf=True)
    if library_of(source) == "xgboost" and hasattr(source, "apply"):  # (rows,) for a single tree
        return lambda X: source.apply(X).astype(np.int64)
    find = getattr(source, "apply", None) or getattr(source, "calc_leaf_indexes", None)
    return find and (lambda X: find(X).reshape(np.shape(X)[0], -1).astype(np.int64))


def fitting(draw_estimator, target=lambda data: data.y):
    def make(dice, data):
        y = target(data)
        estimator = draw_estimator(dice, data)
        estimator.fit(data.as_trained(data.X), y)
        return model_of(estimator, data, y)

    return make


def in_skops_file(draw_estimator):
    def make(dice, data):
        import skops.io

        model = fitting(draw_estimator)(dice, data)
        return replace(model, given=skops.io.dumps(model.given), refit=None)

    return make


def learner(dice, data):
    return dice.make(LEARNERS, data)


def pipeline(dice, data, kept=False):
    first = [dice.make(KEPT, data)] if kept else []
    steps, left = dice.make(PREPARATIONS, data)
    result = make_pipeline(*first, *steps, learner(dice, left))
    if not kept and not left.levels and dice.chance(0.2):
        output = dice.choice(["pandas", "pandas", "polars"])
        dice.picked.append(f"set_output({output})")
        result.set_output(transform=output)
    return result


def with_own_code(dice, data):
    """Its lines may make gaps, in any column of numbers."""
    first, data = draw_program(dice, data), replace(data, gaps=True)
    if dice.chance(0.5) and any_suits(LEARNERS)(data):
        return make_pipeline(first, learner(dice, data))
    steps, left = by_column(dice, data)
    return make_pipeline(first, *steps, learner(dice, left))


def scaled_xgboost(dice, data):
    """XGBoost's cuts are training values, so this shows any change in rounding."""
    return make_pipeline(StandardScaler(), xgboost(dice, data))


def summed_before_cuts(dice, data):
    """Rows of training lie on the cuts, so this shows any change in the order of a sum."""
    mixer = dice.choice([PCA(len(data.numbers) - 1), Normalizer(), Normalizer("l1")])
    return make_pipeline(StandardScaler(), mixer, xgboost(dice, data))


def member(dice, data):
    plain = any_suits(LEARNERS)(data) and dice.chance(0.6)
    return learner(dice, data) if plain else pipeline(dice, data)


def members(dice, data):
    return [(name, member(dice, data)) for name in ("first", "second")]


def voting(dice, data):
    soft = partial(ensemble.VotingClassifier, voting=dice.choice(["soft", "soft", "hard"]))
    kind = for_task(data, ensemble.VotingRegressor, soft)
    return kind(members(dice, data), weights=dice.choice([None, [2, 1]]))


def stacking(dice, data):
    kind = for_task(data, ensemble.StackingRegressor, ensemble.StackingClassifier)
    final = for_task(data, linear_model.Ridge, linear_model.LogisticRegression)()
    return kind(members(dice, data), final, cv=2)


def stacking_of_trees(dice, data):
    """The final trees cut the members' scores."""
    final = learner(dice, data.encoded(gaps=False))
    return stacking(dice, data).set_params(final_estimator=final)


def from_mlxtend(dice, data):
    from mlxtend import classifier, regressor

    first = [estimator for _, estimator in members(dice, data)]
    if regresses(data):
        return regressor.StackingRegressor(first, learner(dice, data.encoded(gaps=False)))
    return classifier.EnsembleVoteClassifier(first, voting=dice.choice(["soft", "hard"]))


def with_sampler(dice, data):
    from imblearn import pipeline as imbalanced
    from imblearn.under_sampling import RandomUnderSampler

    steps, left = dice.make(PREPARATIONS, data)
    sampler = RandomUnderSampler(random_state=0)
    return imbalanced.make_pipeline(*steps, sampler, learner(dice, left))


def bagging(dice, data):
    kind = for_task(data, ensemble.BaggingRegressor, ensemble.BaggingClassifier)
    return kind(learner(dice, data), n_estimators=2, max_features=0.8, random_state=0)


def around(kind, **settings):
    return lambda dice, data: kind(member(dice, data), **settings)


def two_targets(data):
    return np.column_stack([data.y, np.sqrt(data.y[::-1])])


def folds(dice, data):
    estimator = member(dice, data)
    fitted = [clone(estimator) for _ in range(2)]
    for i, fold in enumerate(fitted):
        fold.fit(data.as_trained(data.X[i::2]), data.y[i::2])
    sources = copy.deepcopy(fitted)
    name = for_task(data, "predict", "predict_proba")

    def mean(X):
        return np.mean([getattr(fold, name)(copy.deepcopy(X)) for fold in sources], axis=0)

    return Model(fitted, {name: mean}, f"two folds of {describe(estimator)}")


def booster(dice, data):
    """A library's own kind of model, which may have stopped early, or be in a file."""
    estimator = dice.make(BOOSTERS, data)
    library, settings = library_of(estimator), {}
    if dice.chance(0.5):
        dice.picked.append("stopped early")
        estimator.set_params(early_stopping_rounds=2)
        # Scores on the wrong targets soon get worse.
        settings = {"eval_set": [(data.as_trained(data.X), data.y[::-1])]}
        settings |= {"verbose": False} if library == "xgboost" else {}
    estimator.fit(data.as_trained(data.X), data.y, **settings)
    model = dice.pick(BOOSTER_FORMS, library).make(estimator, data)
    model.text = describe(estimator)
    model.rounds = None if settings else RANGES[library]
    return model


def live_estimator(estimator, data):
    model = model_of(estimator, data, data.y)
    model.refit = None  # it would need the rows to stop on
    return model


def xgboost_booster(estimator, data, as_file=False):
    given = estimator.get_booster()
    predict = copy.deepcopy(given).inplace_predict
    methods = {"predict": predict, "predict_raw": partial(predict, predict_type="margin")}
    if as_file:
        given = given.copy()
        given.set_attr(scikit_learn=None)
        given = bytes(given.save_raw("json"))
    return Model(given, methods, "")


def saved(estimator, name, **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        estimator.save_model(str(path), **settings)
        return path.read_bytes()


def xgboost_estimator_file(estimator, data):
    given = saved(estimator, "model.ubj")
    source = type(estimator)()
    source.load_model(bytearray(given))
    name = for_task(data, "predict", "predict_proba")
    return Model(given, {name: getattr(source, name)}, "")


def lightgbm_booster(estimator, data, write=lambda booster: booster):
    predict = copy.deepcopy(estimator.booster_).predict
    methods = {"predict": predict, "predict_raw": partial(predict, raw_score=True)}
    return Model(write(estimator.booster_), methods, "")


def catboost_file(estimator, data, format):
    pool = None
    if format == "json" and data.levels:
        from catboost import Pool

        pool = Pool(data.as_trained(data.X), cat_features=list(data.levels))
    given = saved(estimator, "model", format=format, pool=pool)
    return Model(given, {"predict": partial(estimator.predict, **RAW["catboost"])}, "")


def of(library):
    return lambda drawn: drawn == library


BOOSTER_FORMS = {
    "estimator": Entry(live_estimator),
    "Booster": Entry(xgboost_booster, 1, of("xgboost")),
    "Booster's file": Entry(partial(xgboost_booster, as_file=True), 1, of("xgboost")),
    "estimator's file": Entry(xgboost_estimator_file, 1.5, of("xgboost")),
    "booster_": Entry(lightgbm_booster, 1, of("lightgbm")),
    "text": Entry(
        partial(lightgbm_booster, write=lambda booster: booster.model_to_string()),
        1,
        of("lightgbm"),
    ),
    "dump": Entry(
        partial(lightgbm_booster, write=lambda booster: booster.dump_model()), 0.5, of("lightgbm")
    ),
    "JSON": Entry(partial(catboost_file, format="json"), 1, of("catboost")),
    "cbm": Entry(partial(catboost_file, format="cbm"), 0.1, of("catboost")),
}


def isolation_forest(dice, data):
    return ensemble.IsolationForest(n_estimators=4, max_samples=32, random_state=0)


def small_forest(data):
    forest = ensemble.RandomForestRegressor(3, max_depth=5, random_state=0)
    return forest.fit(data.as_trained(data.X), data.y)


def treelite(dice, data):
    import treelite

    given = treelite.sklearn.import_model(small_forest(data))

    def predict(X):
        return treelite.gtil.predict(given, np.asarray(X), nthread=1).ravel()

    return Model(given, {"predict": predict}, "a forest in Treelite")


def onnx_ml(dice, data):
    import onnxruntime
    from skl2onnx import to_onnx

    given = to_onnx(small_forest(data), data.as_trained(data.X).astype(np.float32))
    session = onnxruntime.InferenceSession(given.SerializeToString())

    def predict(X):
        return session.run(None, {"X": np.asarray(X, np.float32)})[0].ravel()

    return Model(given, {"predict": predict}, "a forest in ONNX")


def regresses(data):
    return data.task == "regression"


def classifies(data):
    return data.task != "regression"


def regresses_on_array(data):
    return regresses(data) and data.form == "array" and is_complete(data)


MODELS = {
    "learner": Entry(fitting(learner), 4, any_suits(LEARNERS)),
    "booster": Entry(booster, 5, any_suits(BOOSTERS)),
    "pipeline": Entry(fitting(pipeline), 12),
    "pipeline with a kept step": Entry(fitting(partial(pipeline, kept=True)), 3, any_suits(KEPT)),
    "feature code": Entry(fitting(with_own_code), 5, lambda data: data.form == "pandas"),
    "scaled XGBoost": Entry(
        fitting(scaled_xgboost), 4, lambda data: is_numeric(data) and suits_xgboost(data)
    ),
    "a sum before XGBoost": Entry(
        fitting(summed_before_cuts), 3, lambda data: is_complete(data) and suits_xgboost(data)
    ),
    "IsolationForest": Entry(fitting(isolation_forest), 0.4, is_numeric),
    "Treelite": Entry(treelite, 1, regresses_on_array),
    "ONNX-ML": Entry(onnx_ml, 1, regresses_on_array),
    "skops file": Entry(in_skops_file(learner), 1, any_suits(LEARNERS)),
    "pipeline's skops file": Entry(in_skops_file(pipeline), 2),
    "folds": Entry(folds, 0.7),
    "voting": Entry(fitting(voting), 1),
    "stacking": Entry(fitting(stacking), 0.4),
    "stacking of trees": Entry(fitting(stacking_of_trees), 0.3),
    "mlxtend": Entry(fitting(from_mlxtend), 0.4, is_complete),
    "imbalanced-learn": Entry(fitting(with_sampler), 0.3, classifies),
    "bagging": Entry(fitting(bagging), 0.5, is_complete),
    "search": Entry(fitting(around(GridSearchCV, param_grid={}, cv=2)), 0.2),
    "calibration": Entry(fitting(around(CalibratedClassifierCV, cv=2)), 0.5, classifies),
    "one against the rest": Entry(fitting(around(OneVsRestClassifier)), 0.3, classifies),
    "threshold": Entry(
        fitting(around(FixedThresholdClassifier, threshold=0.37, response_method="predict_proba")),
        0.5,
        lambda data: data.task == "binary",
    ),
    "log of the target": Entry(
        fitting(around(TransformedTargetRegressor, func=np.log1p, inverse_func=np.expm1)),
        0.6,
        regresses,
    ),
    "two targets": Entry(fitting(around(MultiOutputRegressor), two_targets), 0.5, regresses),
    "XGBoost on two targets": Entry(
        fitting(xgboost, two_targets), 0.3, lambda data: regresses(data) and suits_xgboost(data)
    ),
    "chain": Entry(
        fitting(lambda dice, data: RegressorChain(learner(dice, data)), two_targets),
        0.5,
        lambda data: regresses(data) and is_complete(data),
    ),
}
