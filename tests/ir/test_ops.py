"""Each primitive op on each back end, against numpy, which defines it."""

import itertools

import numpy as np
import pytest
from support.specs import BACKENDS

from treefold import backends
from treefold.backends.numpy import OPS
from treefold.ir import links, ops
from treefold.ir.checker import check
from treefold.ir.program import DTYPES, Dim, Program, constant, make

ROWS = 77
FLOATS = [0.0, -0.0, 1.0, -1.5, 0.1, 17.3, -17.3, -80.0, 80.0, 3e38, np.inf, -np.inf, np.nan]


class Cases:
    """Many small computations as the outputs of one program, so that it is compiled only once."""

    def __init__(self, rows=Dim.ROWS):
        self.rows, self.rng = rows, np.random.default_rng(0)
        self.inputs, self.arrays, self.outputs = [], [], {}

    def given(self, dtype, values=None):
        """A value (6, n), from a new input."""
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return self.given(np.uint8, [0, 1]) > 0
        if values is None and dtype.kind == "f":
            values = [*FLOATS, *self.rng.normal(size=10)]
        elif values is None:
            values = [0, 1, 2, 7, 100, np.iinfo(dtype).min, np.iinfo(dtype).max]
        self.arrays.append(self.rng.choice(np.array(values, dtype), (ROWS, 6)))
        self.inputs.append(ops.placeholder(f"x{len(self.inputs)}", dtype, (self.rows, 6)))
        return ops.transpose(self.inputs[-1])

    def add(self, name, value):
        flat = ops.reshape(value, int(np.prod(value.shape[:-1])))
        self.outputs[f"{name}_{value.dtype}_{len(self.outputs)}"] = ops.transpose(flat)

    def run(self, backend, chunk_rows):
        program = check(Program.of(self.inputs, self.outputs))
        results = backends.load(backend).compile(program, chunk_rows)(*self.arrays)
        return dict(zip(self.outputs, results, strict=True))


def arithmetic(cases):
    pairs = {dtype.name: (cases.given(dtype), cases.given(dtype)) for dtype in DTYPES}
    for name, (dtypes, _) in ops.ARITHMETIC.items():
        for dtype in dtypes:
            a, b = pairs[dtype]
            if name == "quotient":
                a, b = cases.given(dtype, [0, 5, 8, 2**31 - 1]), cases.given(dtype, [1, 3, 8])
            elif name.startswith("shift"):
                b = cases.given(dtype, range(8))
            cases.add(name, make(name, a) if name in ops.UNARY else make(name, a, b))
    for dtype in ops.NUMBERS:
        cases.add("where", ops.where(pairs["bool"][0], *pairs[dtype]))
        cases.add("where", ops.where(pairs["bool"][1], np.arange(6)[:, None], pairs[dtype][0]))


def casts(cases):
    for old, new in itertools.permutations(DTYPES, 2):
        in_range = old.kind == "f" and new.kind in "iu"
        cases.add("cast", ops.cast(cases.given(old, [0, 0.9, 1, 99.5] if in_range else None), new))


def each_bit(mask):
    """What `unpack` turns into the mask's rows: its eight bits, each at the bottom of a byte."""
    return ops.concat(*(ops.reshape((mask >> j) & 1, 1, *mask.shape[:-1]) for j in range(8)))


def structure(cases):
    index = cases.given(np.int32, range(6))
    for dtype in ("bool", "uint8", "int32", "int64", "float32", "float64"):
        x = cases.given(dtype)
        cases.add("take", ops.take(x, [[5, 0, 0], [2, 3, 4]]))
        cases.add("take", ops.take(x, [1, 2, 3]))
        cases.add("take", ops.take(constant([3, 0, 1, 1, 0, 9], dtype), index))
        cases.add("pick", ops.pick(ops.transpose(x), ops.row_numbers(x) * 6 + index))
        cases.add("concat", ops.concat(ops.take(x, [4]), x, x))
    for name, dtypes in ops.REDUCTIONS.items():
        for dtype in dtypes:
            x = cases.given(dtype, [0, 3, 64, 101])
            cases.add(name, make(name, x))
            cases.add(name, make(name, ops.reshape(x, 3, 2)))
    stack = ops.reshape(cases.given(np.float32, [0, 1, -1, 5]), 2, 3)
    cases.add("matmul", ops.matmul(constant(np.arange(24).reshape(2, 4, 3), np.float32), stack))
    a, b = ops.pack(cases.given(bool)), ops.pack(cases.given(bool))
    for mask in (a, ops.parity(ops.reshape(a & ~b, 3, 2)), ops.merge(a & b, ~b)):
        cases.add("unpack", ops.unpack(each_bit(mask), index))
    cases.add("for_each_row", ops.for_each_row(ops.per_item([1.5, 2.5]), index))


def shared_memory(cases):
    """A back end that works in place must spare whatever is read again, also through a view."""
    x = cases.given(np.uint8) ^ 1
    twice, table = ops.take(x, [5, 0, 2]), constant(np.arange(6)[:, None], np.uint8)
    cases.add("twice", (twice ^ 5) | twice)
    cases.add("slice", ops.take(x, [1, 2, 3]) ^ 5)
    cases.add("reshape", ops.reshape(x, 3, 2) ^ 5)
    cases.add("parity", ops.parity(ops.take(x, [0, 1, 2, 3, 4])))
    cases.add("parity", ops.parity(ops.take(x, [4, 0, 2, 2, 1, 5, 3])))
    cases.add("broadcast", ops.take(x, [[3], [0]]) & ops.reshape(x, 2, 3))
    cases.add("table", table ^ x)
    cases.add("whole", x & x)


def link_functions(cases):
    for dtype in ops.FLOATS:
        x = cases.given(dtype, [0, 0.3, -0.3, -17.3, 17.3, -30, 40])
        for link in (links.sigmoid, links.softmax, links.softplus, links.argmax):
            cases.add(link.__name__, link(x))


GROUPS = [arithmetic, casts, structure, shared_memory, link_functions]


def test_the_cases_cover_every_op():
    cases = Cases()
    for group in GROUPS:
        group(cases)
    assert {op.name for op in Program.of(cases.inputs, cases.outputs).ops} == set(OPS)


@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "numpy"])
@pytest.mark.parametrize("group", GROUPS)
def test_agrees_with_numpy(group, backend):
    cases = Cases()
    group(cases)
    assert_same(cases.run(backend, 32), cases.run("numpy", ROWS))


@pytest.mark.parametrize("backend", ["llvm", "numpy", "torch", "onnx"])
@pytest.mark.parametrize("rows", [1, 20])
def test_agrees_with_a_fixed_row_count(backend, rows):
    fixed, free = Cases(rows), Cases()
    structure(fixed), structure(free)
    assert_same(fixed.run(backend, rows), free.run("numpy", ROWS))


@pytest.mark.parametrize("backend", BACKENDS)
def test_sums_can_be_taken_in_order(backend):
    runtime = backends.load(backend).adding_in_order()
    x = ops.placeholder("x", np.float32, (Dim.ROWS, 300))
    run = runtime.compile(check(Program.of([x], {"sum": ops.total(ops.transpose(x))})), 32)
    terms = np.random.default_rng(0).normal(size=(33, 300)).astype(np.float32)  # ends with one row
    np.testing.assert_array_equal(run(terms)[0], terms.cumsum(axis=1)[:, -1], strict=True)


def assert_same(results, expected):
    for name, result in results.items():
        if name.startswith(("exp", "log", "sigmoid", "soft")):  # not correctly rounded anywhere
            assert result.dtype == expected[name].dtype
            tolerance = 8 * np.finfo(result.dtype).eps
            np.testing.assert_allclose(result, expected[name], rtol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(result, expected[name], err_msg=name, strict=True)


def test_links_against_their_formulas():
    cases = Cases()
    x = cases.given(np.float64, [0, 0.3, -17.3, 17.3, -300, 300])
    for link in (links.sigmoid, links.softmax, links.softplus, links.argmax):
        cases.add(link.__name__, link(x))
    sigmoid, softmax, softplus, argmax = cases.run("numpy", ROWS).values()
    x = cases.arrays[0]
    np.testing.assert_allclose(sigmoid, np.exp(-np.logaddexp(0, -x)), rtol=1e-12)
    np.testing.assert_allclose(softmax, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-12)
    np.testing.assert_allclose(softplus, np.logaddexp(0, x), rtol=1e-14)
    np.testing.assert_array_equal(argmax[:, 0], x.argmax(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_torchs_square_root_is_correctly_rounded(dtype):
    bits = np.random.default_rng(0).bytes(200_000 * np.dtype(dtype).itemsize)
    ends = np.finfo(dtype)
    numbers = np.append(
        np.frombuffer(bits, dtype), np.array([ends.max, ends.smallest_subnormal], dtype)
    )
    x = ops.placeholder("x", dtype, (Dim.ROWS, 1))
    run = backends.load("torch").compile(check(Program.of([x], {"root": ops.sqrt(x)})), 4096)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(run(numbers[:, None])[0][:, 0], np.sqrt(numbers))
