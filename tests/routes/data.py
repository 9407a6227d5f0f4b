"""Tables as people have them."""

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from routes.dice import Entry

N_TRAINED, N_HELD_OUT = 160, 80

NUMBERS = {
    "0 to 3": Entry(lambda rng, n: rng.integers(0, 4, n), 3),
    "one decimal": Entry(lambda rng, n: rng.normal(1, 2, n).round(1), 4),
    "prices": Entry(lambda rng, n: rng.lognormal(3, 1, n).round(2)),
    "counts": Entry(lambda rng, n: rng.poisson(20, n)),
    "flags": Entry(lambda rng, n: rng.integers(0, 2, n)),
    "measurements": Entry(lambda rng, n: rng.normal(size=n)),
    "seconds since 1970": Entry(lambda rng, n: 1_700_000_000 + rng.integers(0, 2000, n), 0.3),
}

#: Training never sees the last level of each.
LEVELS = {
    "towns": Entry(lambda: ["Oslo", "Lima", "Zurich", "New York", "Ayr", "Bonn"], 4),
    "accented towns": Entry(lambda: ["Zürich", "São Paulo", "Łódź", "Ayr", "Köln"], 0.5),
    "digits": Entry(lambda: ["007", "7", "12", "1.5", "742", "8"]),
    "words for nothing": Entry(lambda: ["None", "NA", "N/A", "some", "all", "most"]),
    "integers": Entry(lambda: [742, 3, -1, 0, 12, 5], 2),
    "long ids": Entry(lambda: [2**60 + i for i in (1, 2, 3, 700, 5000, 4)], 1.5),
    "floats": Entry(lambda: [0.1, 1e-05, 2.0, 2.5, -3.0, 0.3]),
    "bools": Entry(lambda: [False, True, True]),
    "dates": Entry(lambda: [datetime.date(2024, month, 1) for month in range(1, 7)], 0.6),
    "timestamps": Entry(lambda: list(pd.date_range("2024-01-01", periods=6)), 0.3),
    "intervals": Entry(lambda: list(pd.interval_range(0, 60, 6)), 0.6),
}

NAMES = {
    "plain": ["age", "income", "visits", "score", "size", "town", "kind"],
    "with spaces": ["age", "net pay", "Visits", "größe", "x 1", "home town", "kind"],
    "positions": range(7),
}

LABELS = {
    "binary": [[0, 1], [0, 1], ["no", "yes"], [False, True]],
    "multiclass": [[0, 1, 2], [0, 1, 2], ["low", "mid", "high"], [3, 7, 20]],
}


@dataclass(frozen=True)
class Data:
    """Rows are always kept as pandas frames. `as_trained` puts them in training's container."""

    form: str  # "array", "pandas" or "polars"
    task: str  # "regression", "binary" or "multiclass"
    numbers: list  # the names of the columns of numbers
    levels: dict  # from the name of each column of categories to its kind in LEVELS
    categorical: bool  # whether those columns have the category dtype
    gaps: bool
    level_gaps: bool
    X: pd.DataFrame
    y: np.ndarray
    rows: pd.DataFrame  # to score: some from training, and some held out
    odd_rows: pd.DataFrame  # the same, with unseen levels and new gaps

    @property
    def named(self):
        return isinstance(self.X.columns[0], str)

    @property
    def float32(self):
        return any(dtype == np.float32 for dtype in self.X.dtypes)

    def has(self, *kinds):
        return any(kind in kinds for kind in self.levels.values())

    def as_trained(self, rows):
        if self.form == "array":
            return np.array(rows, order="C")
        return to_polars(rows) if self.form == "polars" else rows.copy()

    def encoded(self, gaps):
        """What a step is given once the categories are numbers."""
        return replace(self, levels={}, level_gaps=False, gaps=gaps)

    def __str__(self):
        dtypes = ", ".join(f"{name}: {dtype}" for name, dtype in self.X.dtypes.items())
        gaps = f"gaps={self.gaps}, level_gaps={self.level_gaps}"
        return f"{self.task} on {self.form} ({dtypes}), {self.levels}, {gaps}"


def to_polars(rows):
    import polars

    return polars.from_pandas(rows.rename(columns=str))


def draw_data(dice):
    rng = np.random.default_rng(dice.getrandbits(32))
    count = N_TRAINED + N_HELD_OUT
    form = dice.choices(["array", "pandas", "polars"], [4, 8, 1])[0]
    naming = dice.choices(list(NAMES), [6, 2, form == "pandas"])[0]
    names = list(NAMES["positions" if form == "array" else naming])
    gaps = dice.chance(0.35)

    numbers = names[: dice.randint(3, 5)]
    frame = pd.DataFrame(dict(zip(numbers, _numbers(dice, rng, form, gaps, count), strict=False)))
    signal = frame.rank(pct=True).fillna(1.2).to_numpy() @ rng.normal(2, 1, len(numbers))

    levels, unseen = {}, {}
    level_gaps = dice.chance(0.3)
    if form != "array" and naming != "positions" and dice.chance(0.6):
        for name in names[5 : 5 + dice.randint(1, 2)]:
            *seen, unseen[name] = dice.pick(LEVELS).make()
            levels[name] = dice.picked[-1]
            codes = rng.integers(0, len(seen), count)
            signal += rng.permutation(len(seen))[codes] * 3 / len(seen)
            frame[name] = pd.Series([seen[code] for code in codes], dtype=object)
            if level_gaps:
                frame[name] = frame[name].mask(rng.random(count) < 0.1)
    categorical = dice.chance(0.6)

    def typed(rows):
        columns = {name: _typed(rows[name], categorical) for name in levels}
        return rows.assign(**columns).reset_index(drop=True)

    rows = frame[-2 * N_HELD_OUT :]
    odd = rows.copy()
    for name, level in unseen.items():
        odd.loc[rng.choice(odd.index, 8), name] = level
    for name in odd.select_dtypes("floating"):
        odd.loc[rng.choice(odd.index, 4), name] = np.nan

    task = dice.choice(["regression", "regression", "binary", "binary", "multiclass"])
    X = typed(frame[:N_TRAINED])
    y = _target(dice, task, signal[:N_TRAINED] + rng.normal(0, 0.3, N_TRAINED))
    if form == "polars" and not all(isinstance(level, str) for level in unseen.values()):
        form = "pandas"  # Polars' categories are text
    level_gaps = level_gaps and bool(levels)
    return Data(
        form, task, numbers, levels, categorical, gaps, level_gaps, X, y, typed(rows), typed(odd)
    )


def _numbers(dice, rng, form, gaps, count):
    """As many columns as are asked for."""
    dtypes = dice.choice([["float32"], ["float32"], ["float64"], [None], ["float32", None]])
    if form == "array":
        dtypes = [dtypes[0] or "float64"]
    same = dice.pick(NUMBERS) if dice.chance(0.4) else None
    while True:
        column = (same or dice.pick(NUMBERS)).make(rng, count)
        if gaps and dice.chance(0.7):
            column = np.where(rng.random(count) < 0.1, np.nan, column)
        yield column.astype(dice.choice(dtypes) or column.dtype)


def _typed(column, categorical):
    """A column of objects, in the dtype that pandas would give it."""
    if categorical:
        return column.astype(pd.CategoricalDtype(sorted(set(column.dropna()))))
    return column.infer_objects()


def _target(dice, task, signal):
    if task == "regression":
        return signal - signal.min() + 1
    labels = np.array(dice.choice(LABELS[task]))
    return labels[pd.qcut(signal, len(labels), labels=False)]
