"""The kernel for `bin`: a search tree whose nodes are 16 edges, compared all at once.

for each tile of rows, and each feature:
    copy the feature's values side by side
    node = how many keys of the root are below the value, for vectors of rows at a time
    for each further level, and each row: node = 17 * node + how many of its keys are below
    store that, or the bin of NaN, in each of the feature's columns
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.composites import Bins
from ...ir.program import Array, Value
from ...ir.subnormals import zero_bins
from ...ir.trees import offsets, runs
from ..codegen.builder import INDEX, Pointer, Reg, llvm_type, narrowest
from ..codegen.lowering import Lowering
from ..codegen.memory import Buffer, aligned, packed, records
from ..codegen.target import Target

KEYS = 16
FAN = KEYS + 1
UNROLL = 4
# Input that is kept in a cache while one feature after another is read from it: in the first,
# unless there are so many edges that more rows must share the fetching of them.
TILE_BYTES, LARGE_TILE_BYTES, MANY_KEYS_BYTES = 2**14, 2**18, 2**18

#: What features must share to be binned by the same code: the levels of their search trees, for
#: each of their columns whether NaN has another bin than 0, and whether 0 gets its bin outright.
Kind = tuple[int, tuple[bool, ...], bool]


def emit(lowering: Lowering, op: Value) -> Buffer:
    code, memory, block = lowering.code, lowering.memory, lowering.block
    (features,), bins = op.operands, op.attrs["bins"]
    binned = memory.scratch(lowering.shape(op), narrowest(bins.n_bins.max() - 1))
    keys, groups = packed(_search_trees, bins)
    budget = LARGE_TILE_BYTES if keys.nbytes > MANY_KEYS_BYTES else TILE_BYTES
    fitting = budget // features.type.nbytes(1)
    tile = min(block, 1 << (max(fitting, 64).bit_length() - 1))  # a power of two, as blocks are
    values, found = (memory.scratch((tile,), x).address() for x in (keys.dtype, np.uint32))

    def search(record: Pointer, n_levels: int, first: Reg) -> None:
        """Fill `values` and `found`, a level at a time, so that no row waits for its last step."""
        nodes, feature = memory.table(keys), record.field("feature")
        top, *levels = (nodes + record.field(f"level{n}") * KEYS for n in range(n_levels))
        # Padding may be left at its top node, which is some bin of the feature.
        needed = tile if tile < abreast else (lowering.real_rows - first).min(tile)
        for row in code.unrolled(needed, min(tile, UNROLL)):
            x = lowering.element(features, (feature, first + row))
            (values + row).store(x)
            if tile < abreast:
                (found + row).store(_count(top, x, lowering.target))
        for row in code.range(tile if tile >= abreast else 0, step=abreast):
            x = (values + row).load(abreast)
            count = code.variable(code.constant(0, f"u{keys.itemsize}", abreast))
            for key in code.range(record.field("top_keys")):
                count.now += ((top + key).load() < x).astype(count.now.dtype)
            (found + row).store(code.finish(count))
        for level in levels:
            for row in code.unrolled(needed, min(tile, UNROLL)):
                x, node = (values + row).load(), (found + row).load().astype(INDEX)
                (found + row).store(node * FAN + _count(level + node * KEYS, x, lowering.target))

    abreast = 4 * lowering.target.vector_bytes // keys.itemsize
    lanes = min(tile, KEYS)
    for first in code.range(block, step=tile):
        for (n_levels, moves_nan, pins_zero), table in groups.items():
            for i in code.range(len(table)):
                record = memory.table(table) + i
                search(record, n_levels, first)
                for n, moved in enumerate(moves_nan):
                    column, missing = record.field("column") + n, record.field(f"missing{n}")
                    for row in code.range(tile, step=lanes):
                        count, x = (found + row).load(lanes), (values + row).load(lanes)
                        if pins_zero:
                            zero = record.field("zero").astype(count.dtype)
                            count = x.equals(0).select(zero, count)
                        if moved:
                            count = x.isnan().select(missing.astype(count.dtype), count)
                        binned.store((column, code.ramp(first + row, lanes)), count)
    return binned


def _count(node: Pointer, x: Reg, target: Target) -> Reg:
    """How many of a node's keys are below `x`."""
    code, flags = x.code, node.load(KEYS) < x
    if target.vector_bytes != 32:
        mask = flags.view(np.uint16).astype(INDEX)
        return mask.like(code.llvm.ctpop(mask.value))
    # AVX2 is slow to bring flags into order, which a count does not need. Each ends as two bits.
    wide = flags.select(code.constant(-1, f"i{x.dtype.itemsize}"), 0)
    words = wide.view(np.int32)
    parts = [words.shuffle(range(i, i + 8)) for i in range(0, words.lanes, 8)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        kind = llvm_type(np.dtype(np.int16), 16)
        packs = (code.call("llvm.x86.avx2.packssdw", kind, a.value, b.value) for a, b in pairs)
        parts = [x.like(each, np.int16).view(np.int32) for each in packs]
    mask = (parts[0].view(np.int8) < 0).view(np.uint32).astype(INDEX)
    return mask.like(code.llvm.ctpop(mask.value)) >> 1


def _search_trees(bins: Bins) -> tuple[Array, dict[Kind, Array]]:
    """All the nodes (nodes, KEYS), padded with infinity, and a record per feature, by kind."""
    n_edges = bins.n_edges
    n_levels = 1 + (n_edges[:, None] >= FAN ** np.arange(1, 8)).sum(axis=1)
    feature, level = runs(n_levels)
    stride = FAN ** (n_levels[feature] - 1 - level)  # from one of a level's keys to the next
    sizes = n_edges[feature] // (stride * FAN) + 1
    owner, node = runs(sizes)
    edge = (node[:, None] * FAN + np.arange(1, FAN)) * stride[owner, None] - 1
    real = edge < n_edges[feature[owner], None]
    keys = aligned(edge.shape, bins.edges.dtype)
    keys[:] = np.inf
    keys[real] = bins.edges[(edge + bins.first_edge[feature[owner], None])[real]]

    first_node, first_level = offsets(sizes), offsets(n_levels)
    first_column = offsets(np.bincount(bins.source))
    zero = zero_bins(bins)
    kinds: dict[Kind, list[int]] = {}
    for used, missing in enumerate(np.split(bins.missing, first_column[1:-1])):
        kind = (int(n_levels[used]), tuple(missing > 0), bool(zero[used]))
        kinds.setdefault(kind, []).append(used)

    def describe(kind: Kind, used: Any) -> Array:
        return records(
            feature=bins.feature[used],
            column=first_column[used],
            zero=zero[used],
            top_keys=n_edges[used] // FAN ** (kind[0] - 1),
            **{f"level{n}": first_node[first_level[used] + n] for n in range(kind[0])},
            **{f"missing{n}": bins.missing[first_column[used] + n] for n in range(len(kind[1]))},
        )

    return keys, {kind: describe(kind, used) for kind, used in kinds.items()}
