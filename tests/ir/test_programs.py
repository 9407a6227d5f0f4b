"""What the options do to a program: batches, stages, lookup tables and precision."""

import lightgbm
import numpy as np
import pytest
from support.forests import Forest, shaped
from support.specs import QUICK_BACKENDS, STRATEGIES, covering, model_of

import treefold
from treefold import TreefoldError
from treefold.backends.numpy import evaluate
from treefold.ir import lookup, ops
from treefold.ir.program import Dim, Program

TRAVERSALS = ["tree_traversal", "perfect_tree_traversal"]


def of_one_depth(n_trees):
    """Trees of depth 4, with ever more thresholds."""
    forest = Forest([8] * 3 * n_trees, n_thresholds=50 * n_trees)
    forest.trees = [t for t in forest.trees if max(node["level"] for node in t) == 4][:n_trees]
    assert len(forest.trees) == n_trees
    return forest.spec()


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_op_count_follows_neither_rows_nor_trees(strategy, backend):
    def count(spec, batch_size):
        return len(model_of(spec, backend, strategy=strategy, batch_size=batch_size).program.ops)

    few, many = of_one_depth(10), of_one_depth(1000)
    assert count(few, 10) == count(few, 1_000_000) == count(many, 10)
    assert count(few, None) == count(many, None)


@pytest.mark.parametrize("strategy", TRAVERSALS)
def test_a_fixed_batch_folds_row_offsets_and_roots(strategy):
    spec = of_one_depth(10)
    free = model_of(spec, "numpy", strategy=strategy).program
    fixed = model_of(spec, "numpy", strategy=strategy, batch_size=7).program
    assert len(fixed.ops) < len(free.ops)
    assert "row_numbers" in [op.name for op in free.ops]
    assert "row_numbers" not in [op.name for op in fixed.ops]

    first, *later = (op for op in fixed.ops if op.name == "pick")
    offsets = np.arange(7) * first.operands[0].shape[1]
    at_the_roots = first.operands[1].attrs["array"]
    np.testing.assert_array_equal(at_the_roots - at_the_roots[:, :1], np.tile(offsets, (10, 1)))
    for pick in later:
        np.testing.assert_array_equal(pick.operands[1].operands[0].attrs["array"], offsets)


@pytest.mark.parametrize(("batch_size", "strategy", "backend"), covering([1, 10, 100_000]))
def test_a_fixed_batch_serves_other_row_counts(batch_size, strategy, backend):
    forest, spec = shaped("categories")
    model = model_of(spec, backend, strategy=strategy, batch_size=batch_size)
    for count in (0, 1, 10, 11, 513):
        X = forest.rows(count)
        np.testing.assert_array_equal(model.apply(X), forest.walk(X))


@pytest.mark.parametrize("backend", QUICK_BACKENDS)
@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_fixed_batch_whose_leaves_are_constants(batch_size, backend):
    forest, spec = shaped("one_leaf")
    model, X = model_of(spec, backend, batch_size=batch_size), forest.rows(20)
    np.testing.assert_allclose(model.predict(X), forest.scores(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("strategy", [*TRAVERSALS, "bitslice"])
def test_fuse_levels_sets_the_stages(strategy):
    forest = Forest([5] * 3, lean=1) if strategy == "bitslice" else None  # too thin to pad
    spec = forest.spec() if forest else of_one_depth(10)
    programs = [
        model_of(spec, "numpy", strategy=strategy, fuse_levels=n).program for n in (1, 2, 4)
    ]
    counts = [len(program.stages) for program in programs]
    assert [counts[0] - count for count in counts] == [0, 2, 3]
    assert [str(program).count("stage ") for program in programs] == counts


def eight_bit_forest(dtype):
    forest = Forest([30] * 6, n_features=5, n_levels=40)
    lowest = np.iinfo(dtype).min
    for node in (node for tree in forest.trees for node in tree if "threshold" in node):
        node["threshold"] = forest.rng.integers(2 * lowest - 2, 2 * lowest + 514) / 2
    every = np.arange(256) + lowest
    X = np.stack([forest.rng.permutation(np.tile(every, 4)) for _ in range(5)], axis=1)
    return forest, X.astype(dtype)


@pytest.mark.parametrize(("dtype", "strategy", "backend"), covering(["uint8", "int8"]))
def test_lookup_tables_are_right_for_all_256_inputs(dtype, strategy, backend):
    forest, X = eight_bit_forest(dtype)
    model = model_of(forest.spec(), backend, strategy=strategy)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))


@pytest.mark.parametrize("backend", QUICK_BACKENDS)
def test_one_table_replaces_the_cast_the_gaps_and_the_binning(backend):
    spec = eight_bit_forest("uint8")[0].spec()
    prologue = model_of(spec, backend, input_dtype="uint8").program.stages[0]
    assert [op.name for op in prologue] == ["transpose", "take", "cast", "add", "take"]
    assert not any(op.dtype.kind == "f" for op in prologue)
    assert prologue[-1].operands[0].shape == (prologue[-1].shape[0] * 256,)


@pytest.mark.parametrize("backend", [*QUICK_BACKENDS, "onnx", "tvm"])
def test_lookup_tables_in_a_program_for_one_row(backend):
    X = np.random.default_rng(0).integers(256, size=(300, 4), dtype=np.uint8)
    gaps = np.where(X < 20, np.nan, X)
    source = lightgbm.LGBMRegressor(n_estimators=2, linear_tree=True, verbose=-1).fit(gaps, X[:, 0])
    model = treefold.convert(source, backend, batch_size=1, verify=False)
    np.testing.assert_allclose(model.predict(X), source.booster_.predict(X), rtol=1e-9)


@pytest.mark.parametrize("backend", ["llvm", "onnx"])
def test_options_may_be_small_numpy_integers(backend):
    X = np.random.default_rng(0).normal(size=(700, 3))
    source = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(X, X[:, 0])
    options = {"n_threads": np.uint8(2), "batch_size": np.uint8(200), "fuse_levels": np.int8(100)}
    model = treefold.convert(source, backend, **options)
    np.testing.assert_allclose(model.predict(X), source.booster_.predict(X), rtol=1e-9)


def test_the_lookup_pass_goes_by_ops_and_stops_where_columns_mix():
    X = ops.placeholder("anything", np.int8, (Dim.ROWS, 2))
    x = ops.cast(ops.transpose(X), np.float64)
    chain = ops.log(ops.exp(x * [[0.5], [0.25]]) + 1) - 3
    program = Program.of([X], {"y": ops.total(chain)})
    looked_up = lookup.use_lookup_tables(program, evaluate)
    assert [op.name for op in looked_up.ops][-2:] == ["take", "sum"]
    expected = np.log(np.exp(np.outer([0.5, 0.25], np.arange(-128, 128))) + 1) - 3
    np.testing.assert_array_equal(looked_up.ops[-2].operands[0].attrs["array"], expected.ravel())

    short = Program.of([X], {"y": ops.total(x + 1)})
    assert lookup.use_lookup_tables(short, evaluate) is short


@pytest.mark.parametrize(("shape", "strategy", "backend"), covering(["categories", "lopsided"]))
def test_float32_precision_keeps_the_leaves(shape, strategy, backend):
    forest, spec = shaped(shape)
    model = model_of(spec, backend, strategy=strategy, precision="float32")
    assert not any(value.dtype == np.float64 for value in model.program.values)
    X = forest.rows(300, np.float32)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    scores = model.predict(X.astype(np.float64))
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, forest.scores(X), rtol=0, atol=1e-5)


@pytest.mark.parametrize("backend", ["tvm", "torch.compile"])
def test_a_tree_too_deep_to_compile_is_refused(backend):
    with pytest.raises(TreefoldError, match=r"1,499 deep.*over [\d,]+ deep.*llvm"):
        model_of(Forest([1500], lean=1).spec(), backend)
