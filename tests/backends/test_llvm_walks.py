"""The llvm back end's three ways to walk: each gives the leaves, wherever it says that it fits."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.cpus import AVX512, HOST, VBMI, compiled_for
from support.forests import Forest
from support.specs import model_of

from treefold.backends.codegen.target import AVX2
from treefold.backends.llvm import KERNELS, across, entry, nodes, tiles

pytestmark = pytest.mark.skipif(not HOST.has("avx2"), reason="this CPU lacks avx2")

CPUS = {"avx2": AVX2, "avx512": AVX512, "vbmi": VBMI}
ALL, NONE = set(CPUS), set()
#: The way, the forest, the block, and the CPUs on which it fits.
CASES = [
    (across, {"leaves": [31, 1, 2, 17] * 17, "n_features": 9}, 1, ALL),
    (across, {"leaves": [1] * 64 + [256, 40], "n_features": 60, "lean": 0.5}, 16, ALL),
    (across, {"leaves": [20] * 33, "n_features": 1, "n_thresholds": 270}, 1, ALL),
    (across, {"leaves": [64, 1, 256, 2] * 17, "n_features": 40, "symmetric": True}, 1, ALL),
    (across, {"leaves": [20] * 33, "n_features": 140}, 16, {"vbmi"}),
    (across, {"leaves": [20] * 33, "n_features": 1, "n_thresholds": 900}, 1, NONE),
    (across, {"leaves": [257, 40]}, 1, NONE),
    (tiles, {"leaves": [1200, 1, 2, 16, 17], "n_features": 9, "n_thresholds": 4000}, 1, ALL),
    (tiles, {"leaves": [3000] * 15, "n_features": 1, "n_thresholds": 200_000}, 16, ALL),
    (tiles, {"leaves": [90, 40] * 9, "n_features": 28, "lean": 0.9}, 16, ALL),
    (tiles, {"leaves": [250, 1, 250], "n_features": 9, "n_levels": 21}, 1, ALL),
    (tiles, {"leaves": [250, 30], "n_features": 5, "n_levels": 70}, 128, ALL),
    (tiles, {"leaves": [100] * 6, "n_features": 62}, 1, ALL),
    (tiles, {"leaves": [1200, 1, 2, 700], "n_features": 9, "n_thresholds": 4000}, 512, ALL),
    (tiles, {"leaves": [100] * 6, "n_features": 300}, 1, NONE),
    (tiles, {"leaves": [20, 30], "n_levels": 700}, 1, NONE),
    (nodes, {"leaves": [250, 1, 250], "n_features": 9, "n_levels": 21}, 1, ALL),
    (nodes, {"leaves": [1200, 1, 500], "n_features": 9, "n_thresholds": 4000}, 128, ALL),
]


def prefer(way, monkeypatch):
    """Have it chosen wherever it can be used. The list gets whether it could."""
    fitted, cycles = [], way.cycles

    def free(*arguments):
        fitted.append(bool(np.isfinite(cycles(*arguments))))
        return 0 if fitted[-1] else np.inf

    monkeypatch.setattr(way, "cycles", free)
    return fitted


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("way", "growth", "block", "fits"), CASES)
def test_each_way_reaches_the_leaves(way, growth, block, fits, cpu, monkeypatch):
    fitted, forest = prefer(way, monkeypatch), Forest(**growth)
    model = model_of(forest.spec(), compiled_for(CPUS[cpu], block), strategy="tree_traversal")
    X = forest.rows(700)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    np.testing.assert_array_equal(model.predict_raw(X), forest.scores(X))
    assert fitted[-1] == (cpu in fits)  # the planner asks first, of an estimate


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("way", [nodes, tiles])
def test_walks_go_on_below_a_crown_to_leaves_and_category_sets(way, cpu, monkeypatch):
    fitted, forest = prefer(way, monkeypatch), Forest([900, 1, 3, 700], n_features=20, n_levels=5)
    for node in (x for tree in forest.trees for x in tree if x["level"] < 8 and "set" in x):
        del node["set"]  # a crown stops at a set
        node.update(feature=node["feature"] - 1, threshold=forest.rng.normal())
    assert forest.ensemble().traffic.spared(256) and forest.ensemble().n_categorical
    model = model_of(forest.spec(), compiled_for(CPUS[cpu], 256), strategy="tree_traversal")
    X = forest.rows(700)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    assert fitted[-1]


@pytest.mark.parametrize(("way", "instruction"), [(across, "vpermb"), (tiles, "vpermw")])
def test_the_real_permutes_compile_where_they_cannot_run(way, instruction, monkeypatch):
    prefer(way, monkeypatch)
    program = model_of(Forest([40] * 5).spec(), strategy="tree_traversal").program
    module = llvm.parse_assembly(entry.generate(program, 1, VBMI, KERNELS, "f").code)
    assert instruction in VBMI.machine().emit_assembly(module)
