"""The torch back ends: tensors, devices, chunks, and leaving the process as it was."""

import functools
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from support.forests import Forest, shaped
from support.schemas import NO_NAN, NO_OVERFLOW, coded
from support.specs import STRATEGIES, model_of

import treefold
from treefold import backends
from treefold.inputs import tensors
from treefold.ir import ops
from treefold.ir.coders import Levels
from treefold.ir.composites import find_leaves, sum_leaves
from treefold.ir.errors import InputError, InputTypeError, OptionError
from treefold.ir.spec import rows_first

TORCH_BACKENDS = ["torch", "torch.jit", "torch.compile"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
shaped = functools.cache(shaped)


def with_schema(**changes):
    forest, spec = shaped("bushy")
    return forest, model_of(replace(spec, schema=replace(spec.schema, **changes)), "torch")


@pytest.mark.parametrize("backend", ["torch", "torch.jit"])
@pytest.mark.parametrize("batch_size", [None, 13])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_any_row_count(strategy, batch_size, backend):
    forest, spec = shaped("categories")
    model = model_of(spec, backend, strategy=strategy, batch_size=batch_size)
    X = forest.rows(70 if batch_size else 4100)  # several chunks
    expected = forest.walk(X)
    for count in (0, 1, 7, 8, 9, 65, len(X)):
        np.testing.assert_array_equal(model.apply(X[:count]), expected[:count])


def test_tensors_give_ordinary_tensors():
    forest, model = with_schema()
    X = forest.rows(20)
    for count in (0, 20):
        result = model.predict(torch.tensor(X[:count], requires_grad=True))
        assert not result.is_inference() and not result.requires_grad
        np.testing.assert_array_equal(result.numpy(), model.predict(X[:count]), strict=True)


@pytest.mark.parametrize(
    "dtype",
    "bool uint8 int8 int16 uint16 int32 int64 float8_e5m2 float16 bfloat16 float32 float64".split(),  # noqa: SIM905
)
def test_every_dtype_of_tensor(dtype):
    forest, model = with_schema(rules=NO_NAN)
    X = torch.tensor(np.random.default_rng(0).uniform(0, 3, (30, 4))).to(getattr(torch, dtype))
    np.testing.assert_array_equal(model.apply(X), forest.walk(X.double().numpy()))


def test_tensors_that_cannot_be_read():
    _, model = with_schema()
    X = torch.ones(3, 4)
    for bad in (X.to_sparse(), X.to("meta"), X.to(torch.complex64)):
        with pytest.raises(InputTypeError, match="A tensor must"):
            model.predict(bad)
    with pytest.raises(InputError, match="3 columns"):
        model.predict(X[:, :3])
    with pytest.raises(InputError, match="2-D"):
        model.predict(X[0])


def test_tensors_are_refused_where_arrays_are():
    def rows(*values):
        return torch.tensor([[0, 1, *values]], dtype=torch.float64)

    _, no_nan = with_schema(rules=NO_NAN)
    no_nan.predict(rows(np.inf, -np.inf))
    with pytest.raises(InputError, match="NaN"):
        no_nan.predict(rows(2, np.nan))
    _, no_inf = with_schema(rules=NO_OVERFLOW, dtype=np.dtype(np.float32))
    no_inf.predict(rows(np.nan, 3e38))
    for values in [(np.inf, 2), (np.nan, -np.inf), (np.nan, 1e300)]:
        with pytest.raises(InputError, match="infinity"):
            no_inf.predict(rows(*values))


def test_categories_in_tensors_are_encoded():
    forest, model = with_schema(rules=coded({0: Levels((7, -5, 3), in_arrays=True)}))
    X = np.nan_to_num(forest.rows(30))
    X[:, 0] = np.arange(30) % 3
    raw = torch.tensor(X)
    raw[:, 0] = torch.tensor([7, -5, 3] * 10)
    np.testing.assert_array_equal(model.apply(raw), forest.walk(X))


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_base_margin_beside_tensors(kind):
    forest, spec = shaped("stumps")
    ensemble, start = spec.ensembles[0], ops.per_item([0.0])
    values = np.arange(len(ensemble.leaf_id), dtype=float)
    raw = sum_leaves(find_leaves(spec.features, ensemble), ensemble, values, start)
    model = model_of(replace(spec, outputs={"predict": rows_first(raw)}, margin=start), "torch")
    X, margin = torch.tensor(forest.rows(9)), np.arange(9.0)
    assert torch.equal(
        model.predict(X, base_margin=kind(margin)), model.predict(X) + torch.tensor(margin)
    )


def test_any_tensor_becomes_an_array():
    margin = torch.tensor([0.5, -2], dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(tensors.to_host(margin), np.float32([0.5, -2]), strict=True)


@pytest.mark.parametrize(
    "labels", [[5, -1], [True, False], np.uint16([3, 9]), np.array([3, 9], ">i4"), ["no", "yes"]]
)
def test_labels(labels):
    X = np.random.default_rng(0).normal(size=(40, 3))
    source = RandomForestClassifier(3, random_state=0).fit(X, np.take(labels, X[:, 0] > 0))
    result = treefold.convert(source, "torch", verify=False).predict(torch.tensor(X))
    assert isinstance(result, np.ndarray if isinstance(labels[0], str) else torch.Tensor)
    assert result.tolist() == source.predict(X).tolist()


@pytest.mark.filterwarnings("error")
def test_any_layout():
    forest, model = with_schema()
    X = forest.rows(40)
    views = [X[::-1], X[:1][::-1], X[::3, ::-1], X.T.copy().T, np.broadcast_to(X[0], X.shape)]
    for view in [*views, torch.tensor(X.T.copy()).T, torch.tensor(X)[::2]]:
        np.testing.assert_array_equal(model.apply(view), forest.walk(np.asarray(view.tolist())))


def test_gemm_ignores_the_callers_autocast():
    forest, spec = shaped("many_leaves")
    X = forest.rows(600)
    with torch.autocast("cpu"):
        leaves = model_of(spec, "torch", strategy="gemm").apply(X)
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_array_equal(leaves, forest.walk(X))


def test_torchscript_is_quiet_and_changes_no_setting():
    def settings():
        optimises = torch._C._get_graph_executor_optimize()
        return torch.get_num_threads(), torch.is_grad_enabled(), optimises, list(warnings.filters)

    forest, spec = shaped("stumps")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before = settings()
        model_of(spec, "torch.jit").predict(forest.rows(5))
        assert settings() == before
    assert not caught


@pytest.mark.filterwarnings("error")
def test_compiles_one_whole_graph_for_all_row_counts():
    from torch._dynamo.utils import counters

    forest = Forest([3, 4])
    model, X = model_of(forest.spec(), "torch.compile"), forest.rows(4100)
    before, expected = counters["stats"]["unique_graphs"], forest.walk(X)
    for count in (1, 0, 2, 9, 100, 4100):
        np.testing.assert_array_equal(model.apply(X[:count]), expected[:count])
    np.testing.assert_array_equal(model.apply(torch.tensor(X.T.copy()).T), expected)
    assert counters["stats"]["unique_graphs"] == before + 1


@pytest.mark.parametrize(
    ("shape", "batch_size"),
    [("nearly_perfect_sets", 100), pytest.param("categories", None, marks=pytest.mark.exhaustive)],
)
def test_the_compiler_holds_masks_in_words(shape, batch_size):
    forest, spec = shaped(shape)
    model = model_of(spec, "torch.compile", strategy="bitslice", batch_size=batch_size)
    X = forest.rows(700)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))


def test_one_compiled_graph_serves_every_kind_of_score():
    from torch._dynamo.utils import counters

    X, y = load_iris(return_X_y=True)
    source = RandomForestClassifier(2, max_depth=2, random_state=0).fit(X, y)
    model, before = treefold.convert(source, "torch.compile"), counters["stats"]["unique_graphs"]
    np.testing.assert_array_equal(model.predict(X), source.predict(X))
    np.testing.assert_allclose(model.predict_proba(X), source.predict_proba(X), rtol=1e-9)
    assert counters["stats"]["unique_graphs"] == before + 1


@pytest.mark.parametrize("backend", TORCH_BACKENDS)
def test_options_that_cannot_be_honoured(backend):
    with pytest.raises(OptionError, match=f"'{backend}'.*n_threads"):
        backends.load(backend, n_threads=1)
    for device in ("cuda:99", "meta", "abacus", ""):
        with pytest.raises(OptionError, match=f"device '{device}'"):
            backends.load(backend, device)


@needs_cuda
@pytest.mark.parametrize("backend", TORCH_BACKENDS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_cuda(strategy, backend):
    forest, spec = shaped("categories")
    model, X = model_of(spec, backends.load(backend, "cuda"), strategy=strategy), forest.rows(513)
    np.testing.assert_allclose(model.predict(X), forest.scores(X), rtol=0, atol=1e-9)
    leaves = model.apply(torch.tensor(X, device="cuda"))
    assert leaves.is_cuda
    np.testing.assert_array_equal(leaves.cpu(), forest.walk(X))
