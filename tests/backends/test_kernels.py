"""What the llvm kernels do for unusual models: crowns, wide leaves, large sets and many edges."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.forests import Forest
from support.specs import model_of, runner_of

from treefold import backends
from treefold.backends.llvm.nodes import _layout
from treefold.ir import ops
from treefold.ir.composites import find_leaves, look_up, sum_leaves
from treefold.ir.ensemble import Ensemble, Ranges
from treefold.ir.schema import Schema
from treefold.ir.spec import Spec
from treefold.strategies import binning


def in_blocks_of(block):
    backend = backends.load("llvm")
    backend.costs = replace(backend.costs, blocks=(block,))
    return backend


def spec_of(ensemble, score=None):
    """`apply` gives the nodes reached, and `predict` what `score` makes of the leaves."""
    schema = Schema(ensemble.n_features, np.dtype(np.float64))
    features = schema.features()
    leaves = find_leaves(features, ensemble)
    reached = ops.transpose(look_up(leaves, ensemble, ensemble.leaf_id))
    scores = ops.transpose(score(leaves)) if score else ops.cast(reached, np.float64)
    outputs = {"predict": scores, "predict_raw": scores, "apply": reached}
    return Spec("random forest", schema, features, outputs)


@pytest.mark.parametrize("cover", ["even", "random", "nan"])
def test_any_cover_gives_a_crown_that_leads_to_the_same_leaves(cover):
    forest = Forest([900, 1, 6, 400], n_features=6, lean=0.3)
    ensemble = forest.ensemble()
    count = len(ensemble.feature)
    values = {"even": np.ones(count), "random": forest.rng.normal(3, size=count)}
    ensemble = replace(ensemble, split_cover=values.get(cover, np.full(count, np.nan)))
    sizes = ensemble.traffic.crown.trees.n_splits
    assert ensemble.traffic.spared(128) and sizes[2] == 5 and 0 < sizes[0] <= 255
    model = model_of(spec_of(ensemble), in_blocks_of(128), strategy="tree_traversal")
    X = forest.rows(700)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))


def test_the_crown_follows_the_cover():
    ensemble = Forest([200]).ensemble()
    on_left_edge = ensemble.trees.first == 0
    traffic = replace(ensemble, split_cover=np.where(on_left_edge, 1000.0, 1)).traffic
    np.testing.assert_array_equal(traffic.crown.kept, on_left_edge)


@pytest.mark.parametrize(("block", "start"), [(1, 0.0), (16, -0.0), (128, 0.5)])
def test_wide_leaves_add_bit_for_bit_though_their_zeros_are_left_out(block, start):
    forest = Forest([9, 1, 30, 4])
    ensemble, output = forest.ensemble(), [0, 3, 1, 3]
    values = forest.rng.choice([0.0, -0.0, 0.1, np.inf], (44, 43), p=[0.47, 0.47, 0.05, 0.01])
    begins = ops.per_item(np.full(46, start))
    spec = spec_of(ensemble, lambda x: sum_leaves(x, ensemble, values, begins, output))
    X = forest.rows(200)
    expected, by_node = (
        np.full((200, 46), start),
        dict(zip(ensemble.leaf_node, values, strict=True)),
    )
    roots = np.cumsum([0, *map(len, forest.trees)])
    for nodes, root, first in zip(forest.walk(X).T, roots, output, strict=False):
        expected[:, first : first + 43] += [by_node[root + node] for node in nodes]
    assert model_of(spec, in_blocks_of(block)).predict(X).tobytes() == expected.tobytes()


def stumps(count, ranges):
    """Trees of one categorical split each. The `ranges` are owned by trees."""
    return Ensemble.from_nodes(
        [3] * count,
        left=np.tile([1, -1, -1], count),
        right=np.tile([2, -1, -1], count),
        feature=np.zeros(3 * count, int),
        threshold=np.zeros(3 * count),
        missing_left=np.ones(3 * count, bool),
        n_features=1,
        categorical=np.tile([True, False, False], count),
        ranges=Ranges(3 * np.array(ranges[0]), *np.array(ranges[1:], float)),
    )


def test_ranges_may_overlap_touch_or_be_empty():
    low, high = np.array([[2, 30], [5, 9], [31, 33], [40, 38], [0, 0], [2, 30], [20, np.inf]]).T
    owner = np.array([0, 0, 0, 0, 1, 1, 1])
    X = np.arange(-1, 45, 0.5)[:, None]
    inside = (low <= X) & (high >= X)
    expected = np.stack([inside[:, owner == tree].any(axis=1) for tree in (0, 1)], axis=1)
    model = model_of(spec_of(stumps(2, (owner, low, high))), "numpy")
    np.testing.assert_array_equal(model.apply(X), 1 + expected)


def test_large_sets_are_never_spelled_out_and_auto_does_not_slice_them():
    gaps = np.sort(np.random.default_rng(0).integers(80_000, size=(300, 60)))
    low, high = gaps[:, :-1] + 1, gaps[:, 1:] - 1
    ensemble = stumps(300, (np.repeat(np.arange(300), 59), low.ravel(), high.ravel()))
    tracemalloc.start()
    splits = binning.tabulate(ensemble, np.dtype(np.float32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * splits.members.nbytes  # a number for each member would take 64 times
    assert runner_of(model_of(spec_of(ensemble))).compiler.plan(10_000).strategy != "bitslice"


@pytest.mark.parametrize(
    ("depth", "width"), [(2, 1), (3, 2), (5, 1), (6, 5), (7, 1), (8, 40), (9, 1)]
)
def test_nearly_perfect_trees_are_sliced_by_their_paths(depth, width):
    forest = Forest([2**depth, 2**depth - 1, 1, 2 ** (depth - 1)], depth=depth)
    spec = forest.spec(n_scores=width + 1, width=width)
    assert spec.ensembles[0].trees.nearly_perfect == (depth <= 8)
    model, X = model_of(spec, in_blocks_of(256), strategy="bitslice"), forest.rows(700)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    np.testing.assert_array_equal(model.predict(X), forest.scores(X))


@pytest.mark.parametrize(
    ("growth", "rank_bits", "word_bytes"),
    [
        ({"leaves": [40]}, 8, 4),
        ({"leaves": [600]}, 16, 4),
        ({"leaves": [1200], "n_features": 900}, 11, 4),
        ({"leaves": [3000], "n_features": 3000}, 16, 8),
    ],
)
def test_each_layout_of_a_walk_s_nodes(growth, rank_bits, word_bytes):
    forest = Forest(**growth)
    ensemble, X = forest.ensemble(), forest.rows(200)
    nodes = _layout(binning.tabulate(ensemble, X.dtype))
    assert (nodes.rank_bits, nodes.words.itemsize) == (rank_bits, word_bytes)
    for block in (1, 128):
        model = model_of(spec_of(ensemble), in_blocks_of(block), strategy="tree_traversal")
        np.testing.assert_array_equal(model.apply(X), forest.walk(X))


@pytest.mark.parametrize("n_levels", [3, 60, 100, 150, 253, 254, 255])
def test_sets_of_every_size_that_a_byte_can_look_up(n_levels):
    forest = Forest([40, 70, 9], n_features=6, n_levels=n_levels)
    model = model_of(spec_of(forest.ensemble()), in_blocks_of(1024), strategy="bitslice")
    X = forest.rows(3000)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
