"""The ways in which the llvm back end bit-slices trees and category sets with AVX2."""

import numpy as np
import pytest
from support.cpus import HOST, VBMI, compiled_for
from support.forests import Forest
from support.specs import model_of

from treefold.backends.codegen.target import AVX2
from treefold.backends.llvm import KERNELS, entry, unrolled

pytestmark = pytest.mark.skipif(not HOST.has("avx2"), reason="this CPU lacks avx2")


def checked_code(forest, cpu, block):
    model = model_of(forest.spec(), compiled_for(cpu, block), strategy="bitslice")
    X = forest.rows(1100)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    np.testing.assert_array_equal(model.predict_raw(X), forest.scores(X))
    return entry.generate(model.program, block, cpu, KERNELS, "f").code


@pytest.mark.parametrize(("cpu", "block"), [(AVX2, 128), (AVX2, 256), (VBMI, 1024)])
def test_unrolled_trees_in_several_groups_of_which_the_last_is_short(cpu, block):
    forest = Forest([1, 40, 2, 17, 1, 33, 9] * 4 + [1], lean=0.5)
    assert "prologue" in checked_code(forest, cpu, block)


@pytest.mark.parametrize("block", [128, 512])
@pytest.mark.parametrize("spare", [unrolled.SPARE, 2])
def test_unrolled_trees_that_have_more_masks_than_registers(spare, block, monkeypatch):
    monkeypatch.setattr(unrolled, "SPARE", spare)  # with few, most rows pass a mask in memory
    forest = Forest([2500, 3, 1500], n_features=30, n_thresholds=200)
    assert unrolled._schedule(forest.ensemble().trees)[1][1].max() > spare
    assert "prologue" in checked_code(forest, AVX2, block)


def test_a_forest_too_large_to_unroll_stays_a_table(monkeypatch):
    monkeypatch.setattr(unrolled, "MOST_SPLITS", 100)
    assert "prologue" not in checked_code(Forest([90, 40], lean=0.5), AVX2, 512)


@pytest.mark.parametrize("block", [128, 256, 1024])
@pytest.mark.parametrize(("n_levels", "is_looked_up"), [(50, True), (125, True), (126, False)])
def test_sets_are_looked_up_while_a_bin_has_no_sign_bit(n_levels, is_looked_up, block):
    forest = Forest([64] * 3, n_features=2, n_levels=n_levels, n_thresholds=1)
    assert ("pshuf" in checked_code(forest, AVX2, block)) == is_looked_up  # no leaf sum shuffles
