"""The operators that exporters put around trees. Each takes a node and its inputs."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ...ir import links, ops
from ...ir.errors import ModelError
from ...ir.ops import expect
from ...ir.program import Array, Program, Value
from . import curves, linear, moves, reductions, trees
from .nodes import Node
from .tensors import Edge, Item, Spelled, Step, Tensor, Vocabulary, decoded, elementwise, joined

#: By ONNX's number for each.
DTYPES = {1: np.float32, 6: np.int32, 7: np.int64, 8: object, 9: np.bool_, 11: np.float64}
UINT32 = 12  # ML.NET's keys
LARGEST_INTEGER = {np.int32: 2.0**31 - 128, np.int64: 2.0**62}  # which both floats can hold
KINDS = ("strings", "int64s", "floats", "tensor")  # how an attribute's name may end
LOOK_UPS = ("CategoryMapper", "Imputer", "LabelEncoder", "OneHotEncoder")
MOVES = ("Concat", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def only_passes_on(name: str, node: Node, given: list[Edge | None]) -> bool:
    """Whether the node only looks an integer up or moves it, and never computes with it."""
    if name in ("Gather", "ArrayFeatureExtractor"):
        return isinstance(given[0], Tensor)
    if name == "Equal":
        return not all(isinstance(edge, Tensor) for edge in given)
    return name in (*LOOK_UPS, *MOVES) or (name == "Cast" and node["to"] in (7, 8))


def cast(node: Node, X: Tensor) -> Tensor:
    dtype = DTYPES.get(node["to"])
    if node["to"] == UINT32 and not X.is_text:  # held as int64, which the next cast reads alike
        whole = cast(replace(node, attributes={"to": 7}), X)
        wrapped = Tensor.of(whole.numbers & (2**32 - 1), X.layout)
        return wrapped.made_from(whole, lambda x: x & (2**32 - 1))
    if dtype is object and not X.is_text and X.numbers.dtype.kind == "i":
        return Spelled(X.numbers, X.layout, decoded(X.items))
    if dtype is None or (dtype is object) != X.is_text:
        raise ModelError(f"it casts to or from a type that treefold does not read ({node['to']})")
    if X.is_text or (not X.vocabulary and X.value.dtype == dtype):
        return X
    x = X.numbers
    if dtype is np.bool_:
        result = Tensor.of(x if x.dtype == bool else ~ops.equal(x, 0), X.layout)
    elif X.vocabulary:
        old = {item.vocabulary for item in X.items}
        new = {x: Vocabulary.of(cast_array(x.labels, dtype)) for x in old if x}
        result = replace(
            X, items=tuple(Item(vocabulary=new[x.vocabulary]) for x in X.items if x.vocabulary)
        )
    else:
        result = Tensor.of(as_number(x, dtype), X.layout)
    return result.made_from(X, partial(cast_array, dtype=dtype))


def as_number(x: Value, dtype: Any) -> Value:
    """A float that no integer holds becomes a very low one, much as it does on x86."""
    if x.dtype.kind == "f" and dtype in LARGEST_INTEGER:
        x = ops.where(links.absolute(x) <= LARGEST_INTEGER[dtype], x, -LARGEST_INTEGER[dtype])
    return ops.cast(x, dtype)


def cast_array(x: Array, dtype: Any) -> Array:
    """`as_number`, in numpy."""
    if x.dtype.kind == "f" and dtype in LARGEST_INTEGER:
        x = np.where(np.abs(x) <= LARGEST_INTEGER[dtype], x, -LARGEST_INTEGER[dtype])
    return x.astype(dtype)


def where(node: Node, condition: Edge, yes: Edge, no: Edge) -> Tensor:
    """Exporters also use it to put constant text in the place of missing text."""
    if not (isinstance(no, Tensor) and no.is_text and isinstance(yes, np.ndarray)):
        return elementwise(ops.where, condition, yes, no)
    texts = np.broadcast_to(yes, no.places.shape).ravel().tolist()
    codes = [x.vocabulary.codes([t]) for x, t in zip(no.items, texts, strict=True) if x.vocabulary]
    filled = np.array(codes, np.float32).reshape(no.places.shape)
    result = elementwise(ops.where, condition, filled, Tensor.of(no.value, no.layout))
    aligned = isinstance(condition, Tensor) and condition.layout == no.layout
    tests = condition.items if isinstance(condition, Tensor) and aligned else [Item()] * len(texts)
    return replace(result, items=tuple(map(_with_text, tests, texts, no.items)))


def _with_text(test: Item, text: str, item: Item) -> Item:
    if test.column != item.column:
        return Item(vocabulary=item.vocabulary)
    return replace(item, steps=(lambda x: np.where(test.value_for(x), text, item.value_for(x)),))


def scale(node: Node, X: Tensor) -> Tensor:
    def scaled(x: Value, offset: Value, factor: Value) -> Value:
        dtype = x.dtype if x.dtype == np.float64 else np.float32
        x, offset, factor = (ops.cast(each, dtype) for each in (x, offset, factor))
        return ops.cast((x - offset) * factor, np.float32)

    return elementwise(scaled, X, node["offset"], node["scale"])


def impute(node: Node, X: Tensor) -> Tensor:
    is_float = X.numbers.dtype.kind == "f"
    fill = node["imputed_value_floats" if is_float else "imputed_value_int64s"]
    old = node.get("replaced_value_float" if is_float else "replaced_value_int64", 0)

    def filled(x: Value, new: Value) -> Value:
        return ops.where(ops.isnan(x) if math.isnan(old) else ops.equal(x, old), new, x)

    def filled_item(item: Item, new: Any) -> Item:
        step = item.then(lambda x: np.where(x != x if math.isnan(old) else x == old, new, x))
        return replace(step, is_id=item.is_id)

    node.findings.compare(X, [old])
    fill = (fill if len(fill) == len(X.items) else fill[:1]).astype(X.numbers.dtype)
    items = map(filled_item, decoded(X.items), np.broadcast_to(fill, X.places.shape).flat)
    return replace(elementwise(filled, X, fill), items=tuple(items))


def binarize(node: Node, X: Tensor) -> Tensor:
    threshold = node.get("threshold", 0.0)
    is_score = any(op.name == "find_leaves" for op in Program.of([], {"x": X.numbers}).ops)
    if X.numbers.dtype.kind == "f" and not is_score:  # trees turn any NaN into a number
        node.findings.never_nan.append(X.numbers)
    return elementwise(lambda x: ops.cast(x > threshold, x.dtype), X)


def equal(node: Node, a: Edge, b: Edge) -> Tensor:
    for X, keys in ((a, b), (b, a)):
        if isinstance(X, Tensor) and isinstance(keys, np.ndarray):
            node.findings.compare(X, keys.ravel().tolist())
    return elementwise(ops.equal, a, b)


def one_hot(node: Node, X: Tensor) -> Tensor:
    """Numbers are truncated. Without `zeros`, any other category is an error."""
    categories = node.any_of("cats_strings", "cats_int64s")
    whole = X if X.is_text else cast(replace(node, attributes={"to": 7}), X)
    found, step = _places(node, whole, categories, last=True)
    if not node.get("zeros", 1):
        node.findings.require(whole, lambda x: step(x) < len(categories))
    position = ops.reshape(found, len(X.items), 1)
    hot = ops.equal(position, ops.per_item(np.arange(len(categories)), np.int32))
    flat = ops.reshape(ops.cast(hot, np.float32), len(X.items) * len(categories))
    return Tensor.of(flat, X.layout._replace(sizes=(*X.layout.sizes, len(categories))))


def _places(node: Node, X: Tensor, keys: Array, *, last: bool) -> tuple[Value, Step]:
    """Each value's place among the keys, or else their count: as ops, and as a function.

    Of a key that is listed twice, the first place counts, or the `last`.
    """
    places: dict[Any, int] = {}
    for place, key in sorted(enumerate(keys.tolist()), reverse=last):
        places.setdefault(key if key == key else np.nan, place)  # a dict finds this one NaN
    node.findings.compare(X, places)
    chosen = np.array(sorted(places.values()), np.int32)
    position = X.position_among(keys[chosen])
    if len(chosen) < len(keys):
        position = ops.take(np.append(chosen, np.int32(len(keys))), position)

    def step(values: Array) -> Array:
        return np.array([places.get(x if x == x else np.nan, len(keys)) for x in values.tolist()])

    return position, step


def encode_labels(node: Node, X: Tensor) -> Tensor:
    keys, values = (node.any_of(*(f"{x}_{kind}" for kind in KINDS)) for x in ("keys", "values"))
    kind, default = DEFAULTS[values.dtype.kind]
    default = node.get("default_tensor", node.get(f"default_{kind}", default))
    if isinstance(X, Spelled):
        known = np.array([bool(re.fullmatch(r"0|-?[1-9][0-9]{,18}", key)) for key in keys], bool)
        X, keys, values = (
            Tensor(X.value, X.layout, X.items),
            keys[known].astype("i8"),
            values[known],
        )
    if node.ml_opset < 4 and len(keys) == len(values):  # NaN matches no key there
        values = np.where(keys == keys, values, np.array(default, values.dtype))
    return _mapped(node, X, keys, values, default, last=False)


def map_categories(node: Node, X: Tensor) -> Tensor:
    keys, values = node["cats_strings"], node["cats_int64s"]
    keys, values = (keys, values) if X.is_text else (values, keys)
    kind, default = DEFAULTS[values.dtype.kind]
    default = node.get(f"default_{kind}", default)
    return _mapped(node, X, keys, values, default, last=True)


#: For what is not among the keys, by the kind of the values: the attribute, and its default.
DEFAULTS = {"O": ("string", "_Unused"), "i": ("int64", -1), "f": ("float", -0.0)}


def _mapped(
    node: Node, X: Tensor, keys: Array, values: Array, default: Any, *, last: bool
) -> Tensor:
    if len(keys) != len(values):
        raise ModelError("its keys and values differ in length")
    table = np.append(values, np.array(default, values.dtype))
    position, step = _places(node, X, keys, last=last)
    if table.dtype == object:
        texts, codes = np.unique(table, return_inverse=True)
        result = Tensor.coded(ops.take(codes.astype(np.int32), position), X.layout, texts)
    else:
        result = Tensor.of(ops.take(table, position), X.layout)
    return result.made_from(X, lambda x: table[step(x)])


def power(node: Node, base: Edge, exponent: Edge) -> Tensor:
    def size(x: Value, exponent: Value, is_narrow: bool) -> Value:
        x, exponent = (ops.cast(each, np.float64) for each in (x, exponent))
        result = (curves.narrow_power if is_narrow else curves.wide_power)(x, exponent)
        for whole, exact in enumerate([x.like(1), x] + [x * x] * (not is_narrow)):
            result = ops.where(ops.equal(exponent, whole), exact, result)
        return ops.where(ops.equal(x, 1), 1, result)

    def raised(x: Value, exponent: Value, sign: Value) -> Value:
        expect(x.dtype.kind == "f", "its base is not a float")
        is_narrow = x.dtype == exponent.dtype == np.float32
        result = ops.cast(size(links.absolute(x + 0), exponent, is_narrow), x.dtype)
        is_end = ops.equal(x, 0) | ops.equal(x, -np.inf)  # which have every power
        sign = ops.cast(ops.where(is_end & ops.isnan(sign), 1, sign), x.dtype)
        return ops.where((x < 0) | (1 / x < 0), result * sign, result)

    if isinstance(base, np.ndarray) and (base > 0).all():
        return elementwise(raised, base, exponent, np.ones(()))
    if not isinstance(exponent, np.ndarray) or not np.isfinite(exponent).all():
        raise ModelError("neither its base is a positive constant, nor its exponent a finite one")
    if exponent.size == 1 and exponent.item() in (2, 3):  # for which the runtime multiplies
        count = int(exponent.item())
        return elementwise(lambda x, _: reduce(operator.mul, [x] * count), base, exponent)
    signs = np.where(exponent % 1 == 0, 1 - 2.0 * (exponent % 2), np.nan)  # for a negative base
    return elementwise(raised, base, exponent, signs.astype(float))


def clip(node: Node, X: Tensor, low: Edge | None = None, high: Edge | None = None) -> Tensor:
    """NaN stays. An absent limit is the dtype's own, to which infinities are clipped too."""
    dtype = X.numbers.dtype
    ends: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low = np.array(node.get("min", ends.min), dtype) if low is None else low
    high = np.array(node.get("max", ends.max), dtype) if high is None else high
    return elementwise(lambda x, a, b: _lesser(_greater(x, a), b), X, low, high)


def _sign(x: Value) -> Value:
    return ops.where(x > 0, 1, ops.where(x < 0, -1, x))


def _divided(a: Value, b: Value) -> Value:
    """A quotient of integers is rounded towards zero."""
    if a.dtype.kind == "f":
        return a / b
    return as_number(ops.cast(a, np.float64) / ops.cast(b, np.float64), a.dtype.type)


def fill_like(node: Node, X: Tensor) -> Tensor:
    """`ConstantOfShape`, which is given the tensor itself in place of its shape."""
    value = node.get("value", np.zeros(1, np.float32))
    return elementwise(lambda x, fill: ops.where(ops.equal(x, 0), fill, fill), X, value)


def _each(function: Callable[..., Value]) -> Callable[..., Tensor]:
    return lambda _, *edges: elementwise(function, *edges)


def _folding(function: Callable[[Value, Value], Value]) -> Callable[..., Tensor]:
    return _each(lambda *values: reduce(function, values))


def _or_nan(test: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """The first value if it passes the test or is NaN, and else the second."""
    return lambda a, b: ops.where(test(a, b) | ~ops.equal(a, a), a, b)


_greater, _lesser = _or_nan(operator.gt), _or_nan(operator.lt)

OPERATORS: dict[str, Callable[..., Tensor | tuple[Tensor, ...]]] = {
    "TreeEnsemble": trees.ensemble,
    "TreeEnsembleClassifier": trees.classifier,
    "TreeEnsembleRegressor": trees.regressor,
    "ArrayFeatureExtractor": moves.extract_features,
    "Binarizer": binarize,
    "CategoryMapper": map_categories,
    "FeatureVectorizer": moves.vectorize_features,
    "Imputer": impute,
    "LabelEncoder": encode_labels,
    "LinearClassifier": linear.classifier,
    "LinearRegressor": linear.regressor,
    "Normalizer": reductions.normalize,
    "OneHotEncoder": one_hot,
    "Scaler": scale,
    "ZipMap": lambda _, X: X,  # its maps are a table of probabilities here
    "Identity": lambda _, X: X,
    "Shape": lambda _, X: X,
    "ConstantOfShape": fill_like,
    "Cast": cast,
    "Concat": lambda node, *parts: joined(parts, node["axis"]),
    "SequenceConstruct": lambda _, *parts: joined([part.as_table() for part in parts], 1),
    "Flatten": moves.flatten,
    "Gather": moves.gather,
    "Reshape": moves.reshape,
    "Slice": moves.slice_,
    "Squeeze": moves.squeeze,
    "Transpose": moves.transpose,
    "Unsqueeze": moves.unsqueeze,
    "ArgMax": reductions.position_of_best(1),
    "ArgMin": reductions.position_of_best(-1),
    "CumSum": reductions.running_total,
    "GatherElements": reductions.gather_elements,
    "LpNormalization": reductions.normalize_lp,
    "ReduceMean": reductions.reducing(reductions.mean),
    "ReduceProd": reductions.reducing(reductions.product),
    "ReduceSum": reductions.total,
    "ReduceSumSquare": reductions.reducing(lambda x: ops.total(x * x)),
    "Softmax": reductions.softmax,
    "TopK": reductions.top,
    "MatMul": linear.matmul,
    "Clip": clip,
    "Where": where,
    "Pow": power,
    "Abs": _each(links.absolute),
    "Add": _each(operator.add),
    "And": _each(operator.and_),
    "Div": _each(_divided),
    "Equal": equal,
    "Exp": _each(curves.exp),
    "Greater": _each(operator.gt),
    "GreaterOrEqual": _each(operator.ge),
    "IsNaN": _each(ops.isnan),
    "Less": _each(operator.lt),
    "LessOrEqual": _each(operator.le),
    "Log": _each(curves.log),
    "Mul": _each(operator.mul),
    "Neg": _each(operator.neg),
    "Not": _each(operator.invert),
    "Or": _each(operator.or_),
    "Reciprocal": _each(lambda x: 1 / x),
    "Sigmoid": _each(curves.sigmoid),
    "Sign": _each(_sign),
    "Sqrt": _each(ops.sqrt),
    "Sub": _each(operator.sub),
    "Max": _folding(_greater),
    "Min": _folding(_lesser),
    "Sum": _folding(operator.add),
}
