"""Workloads that are unlike the six: sparse, text, many levels, many classes, wide frames."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from . import variants
from .workloads import CATEGORIES, Workload, cached, estimator, flights_table, load

HELD_OUT = 20_000
WORDS = 60  # drawn for each row of a sparse matrix


def documents(library: str, width: int) -> tuple[Any, Any]:
    """Rows of weighted words, of which few are common and most are rare, as in hashed text."""
    from scipy import sparse

    random, n_train = np.random.default_rng(0), 4_000
    count = n_train + HELD_OUT
    ranks = (width ** random.random(count * WORDS)).astype(int) - 1
    places = np.repeat(np.arange(count), WORDS), random.permutation(width)[ranks]
    X = sparse.csr_matrix((random.random(len(ranks), np.float32), places), (count, width))
    score = X[:n_train] @ random.normal(size=width)
    settings = {"tree_method": "exact"} if library == "xgboost" else {}  # quicker at this width
    model = estimator(library, n_estimators=100, **settings)
    return model.fit(X[:n_train], score > np.median(score)), X[n_train:]


def identifiers() -> tuple[Any, Any]:
    """CatBoost on four columns of UUIDs. About half of those that are scored are new to it."""
    import pandas as pd

    random, n_train = np.random.default_rng(0), 20_000
    names = np.array([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(30_000)])
    picks = random.integers(len(names), size=(n_train + 2 * HELD_OUT, 4))
    X = pd.DataFrame(names[picks], columns=list("abcd"))
    y = (picks[:n_train] % 2).sum(axis=1) + random.normal(size=n_train) > 2
    model = estimator("catboost", n_estimators=100, cat_features=list(X))
    return model.fit(X[:n_train], y), X[n_train:]


def combinations() -> tuple[Any, Any]:
    """CatBoost on the flights, whose categories it combines into many target statistics."""
    X, delay = flights_table()
    model = estimator("catboost", n_estimators=300, cat_features=CATEGORIES)
    return model.fit(X[:30_000], delay[:30_000] > 15), X[30_000:][: 2 * HELD_OUT]


def levels(library: str, n_levels: int, trees: int) -> tuple[Any, Any]:
    """A frame of one category, each of whose levels is seen three times, and three numbers."""
    import pandas as pd

    random, n_train = np.random.default_rng(0), 3 * n_levels
    codes = np.append(np.arange(n_train) % n_levels, random.integers(n_levels, size=HELD_OUT))
    X = pd.DataFrame(random.normal(size=(len(codes), 3)).astype(np.float32), columns=list("abc"))
    y = 3 * random.normal(size=n_levels)[codes] + 0.1 * X["a"] > 0
    X["level"] = pd.Categorical(codes)
    settings = {  # so that the sets follow the labels, though each level has so few rows
        "xgboost": {"enable_categorical": True, "min_child_weight": 0},
        "lightgbm": {"min_data_per_group": 1, "cat_smooth": 1, "min_data_in_bin": 1},
    }[library]
    model = estimator(library, n_estimators=trees, **settings)
    return model.fit(X[:n_train], y[:n_train]), X[n_train:]


def classes(n_classes: int, trees: int) -> tuple[Any, Any]:
    """Fully grown trees, on three noisy rows around each class's centre."""
    from sklearn.tree import DecisionTreeClassifier

    random, n_train = np.random.default_rng(0), 3 * n_classes
    y = np.arange(n_train + HELD_OUT) % n_classes
    X = random.normal(random.normal(size=(n_classes, 10))[y], 0.3).astype(np.float32)
    forest = estimator("forest", n_estimators=trees)
    model = forest if trees > 1 else DecisionTreeClassifier(random_state=0)
    return model.fit(X[:n_train], y[:n_train]), X[n_train:]


def mixed_frame(width: int) -> tuple[Any, Any]:
    """LightGBM on a frame whose columns are of four dtypes in turn."""
    import pandas as pd

    random, n_train = np.random.default_rng(0), 2_000
    values = 10 * random.standard_normal((width, n_train + HELD_OUT // 2), np.float32)
    dtypes = ["float32", "int64", "float64", "int32"]
    X = pd.DataFrame({f"x{i}": column.astype(dtypes[i % 4]) for i, column in enumerate(values)})
    y = random.normal(size=width) @ values[:, :n_train] > 0
    return estimator("lightgbm", n_estimators=50).fit(X[:n_train], y), X[n_train:]


def uneven_forest() -> tuple[Any, Any]:
    """300 trees of depth 4, to which ten fully grown ones were added."""
    from sklearn.datasets import make_classification

    X, y = make_classification(100_000 + HELD_OUT, n_informative=12, flip_y=0.2, random_state=0)
    X, model = X.astype(np.float32), estimator("forest", warm_start=True)
    for count, depth in ((300, 4), (310, None)):
        model.set_params(n_estimators=count, max_depth=depth).fit(X[:-HELD_OUT], y[:-HELD_OUT])
    return model, X[-HELD_OUT:]


def fitted(fit: Callable[..., tuple[Any, Any]], *arguments: Any) -> Workload:
    name = "_".join(map(str, [fit.__name__, *arguments]))
    return Workload(name, *cached(name, partial(fit, *arguments)))


def by_columns(library: str, width: int) -> Workload:
    workload = fitted(documents, library, width)
    return replace(workload, rows=workload.rows.tocsc())


def in_float64(name: str) -> Workload:
    workload = load(name)
    return replace(workload, rows=workload.rows.astype(np.float64))


LIBRARIES = {"lightgbm": "LightGBM", "xgboost": "XGBoost", "forest": "forest"}
CASES: dict[str, Callable[[], Workload]] = {
    **{
        f"{name}, CSR of {width:,} columns": partial(fitted, documents, library, width)
        for library, name in LIBRARIES.items()
        for width in (20_000, 200_000, 2**20)
    },
    "XGBoost, CSC of 200,000 columns": partial(by_columns, "xgboost", 200_000),
    "forest, CSC of 200,000 columns": partial(by_columns, "forest", 200_000),
    "CatBoost, four columns of UUIDs": partial(fitted, identifiers),
    "CatBoost, the flights' three categories": partial(fitted, combinations),
    "XGBoost, 34,573 levels, 100 trees": partial(fitted, levels, "xgboost", 34_573, 100),
    "XGBoost, 86,000 levels, 10 trees": partial(fitted, levels, "xgboost", 86_000, 10),
    "LightGBM, 10,000 levels, 100 trees": partial(fitted, levels, "lightgbm", 10_000, 100),
    "one tree, 2,000 classes": partial(fitted, classes, 2_000, 1),
    "forest, 1,000 classes": partial(fitted, classes, 1_000, 10),
    "forest, small and deep trees": partial(fitted, uneven_forest),
    "LightGBM, frame of 100 mixed columns": partial(fitted, mixed_frame, 100),
    "LightGBM, frame of 1,000 mixed columns": partial(fitted, mixed_frame, 1_000),
    "`xgb_d8`, float64": partial(in_float64, "xgb_d8"),
    "`lgbm_31`, float64": partial(in_float64, "lgbm_31"),
    "`catboost_d6`, frame": partial(variants.as_frame, "catboost_d6"),
    "`lgbm_flights`, frame": partial(variants.as_frame, "lgbm_flights"),
}
