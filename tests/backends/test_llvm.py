"""The LLVM back end: its kernels on each CPU and size of block, and its threads."""

import ctypes
import dataclasses
import functools
import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.cpus import AVX512, BASELINE, HOST, VBMI, compiled_for
from support.forests import SHAPES, Forest, shaped
from support.specs import STRATEGIES, inside, model_of, runner_of

from treefold import TreefoldError, backends
from treefold.backends import cores
from treefold.backends.base import compiling
from treefold.backends.codegen import target
from treefold.backends.llvm import KERNELS, direct, entry, jit, runtime
from treefold.ir import ops
from treefold.ir.program import Dim, Program
from treefold.runtime.compiler import Signature

TARGETS = {  # each with the feature that the host must have to run its code, or to imitate it
    "host": (HOST, None),
    "baseline": (BASELINE, "sse2"),
    "avx2": (target.AVX2, "avx2"),
    "avx512": (AVX512, "avx2"),
    "vbmi": (VBMI, "avx2"),
}
BLOCKS = backends.load("llvm").costs.blocks


def kernel_cases():
    """Every shape on every CPU by both kernels, with the sizes of block taking turns."""
    for i, shape in enumerate(SHAPES):
        for j, (cpu, (_, feature)) in enumerate(TARGETS.items()):
            absent = feature is not None and not HOST.has(feature)
            skip = pytest.mark.skipif(absent, reason=f"this CPU lacks {feature}")
            repeats_host = cpu == ("vbmi" if HOST.has("avx512vbmi") else "avx2")
            for strategy, least in (("tree_traversal", 1), ("bitslice", 128)):
                blocks = [block for block in BLOCKS if block >= least]
                for block in blocks:
                    usual = block == blocks[(i + j) % len(blocks)] and not repeats_host
                    marks = [skip] if usual else [skip, pytest.mark.exhaustive]
                    yield pytest.param(shape, cpu, strategy, block, marks=marks)


@pytest.mark.parametrize(("shape", "cpu", "strategy", "block"), list(kernel_cases()))
def test_kernels_reach_the_leaves_and_add_in_order(shape, cpu, strategy, block):
    forest, spec = shaped(shape)
    model = model_of(spec, compiled_for(TARGETS[cpu][0], block), strategy=strategy)
    X = forest.rows(700)
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))
    X = forest.rows(700, np.float32)
    np.testing.assert_array_equal(model.predict_raw(X), forest.scores(X), strict=True)


@pytest.mark.parametrize("block", [1, 16, 128])
@pytest.mark.parametrize("width", [1, entry.WIDE + 3])
def test_wide_results_go_straight_to_the_outputs_and_stop_at_the_last_row(width, block):
    forest = Forest([9] * (entry.WIDE + 5))
    spec = forest.spec(n_scores=entry.WIDE + 3, width=width)
    spec = dataclasses.replace(spec, outputs={x: spec.outputs[x] for x in ("predict", "apply")})
    model, X = model_of(spec, compiled_for(HOST, block)), forest.rows(131)
    run = runner_of(model).compiled(Signature(("predict", "apply"), X.dtype), len(X))
    expected = forest.scores(X), forest.walk(X)
    outputs = [np.full((len(X) + 1, *x.shape[1:]), -7, x.dtype) for x in run(X)]
    run._share(-(-len(X) // block), (X, *(x[:-1] for x in outputs)))
    for output, right in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(output[:-1], right)
        assert (output[-1] == -7).all()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_row_scores_the_same_in_any_batch_on_any_threads(strategy):
    forest, spec = shaped("bushy")
    X = forest.rows(5000)
    expected = forest.scores(X)
    for n_threads in (1, 5):
        model = model_of(spec, compiled_for(HOST, n_threads=n_threads), strategy=strategy)
        for count in (0, 1, 2, 63, 65, 511, 513, 5000):
            rows = forest.rng.permutation(len(X))[:count]
            np.testing.assert_array_equal(model.predict_raw(X[rows]), expected[rows])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("cpu", "register"),
    [
        (target.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), "v0."),
        (target.Target("x86_64-unknown-linux-gnu", "icelake-server", VBMI.features), "zmm"),
    ],
    ids=["aarch64", "avx512"],
)
def test_it_compiles_for_cpus_that_may_not_be_here(cpu, register, strategy):
    program = model_of(shaped("categories")[1], strategy=strategy).program
    module = llvm.parse_assembly(entry.generate(program, 512, cpu, KERNELS, "f").code)
    module.verify()
    assembly = cpu.machine().emit_assembly(module)
    assert register in assembly
    assert "fmadd" not in assembly and "fmla" not in assembly


def test_thresholds_beyond_any_bin_that_8_bit_input_reaches():
    forest = Forest([400] * 8, n_features=2)
    for node in (node for tree in forest.trees for node in tree if "threshold" in node):
        node["threshold"] = 4.0 * forest.rng.integers(400)  # about 64 of them are below 256
    X = forest.rng.integers(256, size=(500, 2), dtype=np.uint8)
    model = model_of(forest.spec(), compiled_for(HOST, 128), strategy="tree_traversal")
    np.testing.assert_array_equal(model.apply(X), forest.walk(X))


def test_gemm_takes_fewer_rows_at_a_time_as_the_forest_grows():
    forest = Forest([128], n_features=28)
    forest.trees *= 1000
    model = model_of(forest.spec(), strategy="gemm")
    block = runner_of(model).compiler.plan(10**6).block
    assert entry.generate(model.program, block, HOST, KERNELS, "f").scratch_bytes < 10**8


def run_alone(function, x, backend="llvm"):
    X = ops.placeholder("X", x.dtype, (Dim.ROWS, 1))
    program = Program.of([X], {"y": function(X)})
    return backends.load(backend).compile(program, 128)(x[:, None])[0][:, 0]


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 110), (np.float64, 760)])
def test_exp_over_its_whole_range(dtype, limit):
    x, info = np.linspace(-limit, limit, 200_001, dtype=dtype), np.finfo(dtype)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    ours = run_alone(ops.exp, x)
    np.testing.assert_allclose(ours, expected, rtol=2 * info.eps, atol=info.smallest_subnormal)


def test_a_chain_of_ops_longer_than_python_can_recurse():
    def count_up(X):
        return functools.reduce(lambda x, _: x + 1, range(1200), X)

    assert run_alone(count_up, np.array([0.0, 5.0])).tolist() == [1200, 1205]


@pytest.mark.parametrize(("compiler", "below"), [("llvm", 7), ("tvm", 7), ("torch.compile", 5)])
def test_an_index_out_of_range_stays_inside_its_table(compiler, below):
    index = np.array([0, 2, 3, -1, 2**31 - 1, -(2**31)], np.int32)
    found = run_alone(lambda X: ops.take([5.0, 6.0, 7.0], X), index, compiler)
    assert found.tolist() == [5, 7, 7, below, 7, below]


def test_numpy_refuses_an_index_out_of_range():
    with pytest.raises(TreefoldError, match=r"damaged.*index 3"):
        run_alone(lambda X: ops.take([5.0, 6.0, 7.0], X), np.array([3], np.int32), "numpy")


def test_offsets_past_32_bits():
    forest, spec = shaped("bushy")
    rows = forest.rows(3, np.float32)
    apart = np.zeros((3, 2**30 + 4), np.float32)[:, :4]  # pages that are never touched cost nothing
    apart[:] = rows
    np.testing.assert_array_equal(model_of(spec).apply(apart), forest.walk(rows))


def test_many_threads_share_a_model_from_its_first_call():
    forest, spec = shaped("categories")
    model, batches = model_of(spec), [forest.rows(count) for count in (1, 100, 3000) * 8]
    with ThreadPoolExecutor(8) as pool:
        for X, result in zip(batches, pool.map(model.predict, batches), strict=True):
            np.testing.assert_array_equal(result, forest.scores(X))


@pytest.mark.parametrize("n_threads", [1, 3])
def test_n_threads_is_the_most_that_a_call_uses(n_threads, monkeypatch):
    seen, work = set(), runtime.NativeExecutable._work
    arrived = threading.Barrier(n_threads, timeout=30)

    def watched(*arguments):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            arrived.wait()
        return work(*arguments)

    monkeypatch.setattr(runtime.NativeExecutable, "_work", watched)
    forest, spec = shaped("bushy")
    model_of(spec, compiled_for(HOST, n_threads=n_threads)).predict(forest.rows(50_000))
    assert len(seen) == n_threads


def test_where_no_thread_can_start_a_call_works_alone_and_keeps_nothing(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    runtime._pool.cache_clear()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    forest, spec = shaped("bushy")
    model, X = model_of(spec, compiled_for(HOST, n_threads=3)), forest.rows(5000)
    result = model.predict(X)
    np.testing.assert_array_equal(result, forest.scores(X))
    kept = weakref.ref(result)
    del result
    gc.collect()
    assert kept() is None


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs POSIX timers")
def test_an_interrupt_stops_a_call_and_leaves_the_model_usable():
    forest, spec = shaped("many_leaves")
    model, X = model_of(spec, strategy="gemm"), forest.rows(20_000)
    model.predict(X)
    endless = np.broadcast_to(X[0], (100_000_000, X.shape[1]))  # many minutes of work
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            model.predict(endless)
    finally:
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_array_equal(model.predict(X), forest.scores(X))


AFTER_FORK = """
import os, sys, threading
import numpy as np
from support.forests import shaped
from support.specs import model_of
from treefold import backends

forest, spec = shaped("bushy")
model, X = model_of(spec, backends.load("llvm", n_threads=2), strategy="gemm"), forest.rows(50_000)
expected = model.predict(X)
assert threading.active_count() == 2
for frame in sys._current_frames().values():  # the pool waits for work, outside compiled code
    assert frame.f_code.co_name != "_work"
if os.fork() == 0:
    agrees = np.array_equal(model.predict(X), expected)
    os._exit(0 if agrees and threading.active_count() == 2 else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


DURING_A_COMPILE = """
import os, signal, sys, threading, time
import numpy as np
from support.forests import shaped
from support.specs import model_of

forest, spec = shaped("bushy")
model, X, begun = model_of(spec), forest.rows(10), threading.Event()
backend = model._router.backend
at_once = backend.compile
backend.compile = lambda *arguments: begun.set() or time.sleep(0.3) or at_once(*arguments)
threading.Thread(target=model.predict, args=[X]).start()
begun.wait()
if os.fork() == 0:
    signal.alarm(30)
    os._exit(0 if np.array_equal(model.apply(X), forest.walk(X)) else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.parametrize("script", [AFTER_FORK, DURING_A_COMPILE], ids=["idle", "compiling"])
def test_a_forked_child_predicts_whatever_the_other_threads_were_doing(script):
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], timeout=120, check=True
    )


def used_model(monkeypatch):
    """A model that has compiled one program, and the engine that holds that code."""
    engines, create = [], llvm.create_mcjit_compiler
    monkeypatch.setattr(
        llvm, "create_mcjit_compiler", lambda *parts: engines.append(create(*parts)) or engines[-1]
    )
    forest, spec = shaped("bushy")
    # A helper thread that wakes after the call has ended would hold the code a moment longer.
    model = model_of(spec, compiled_for(HOST, n_threads=1))
    model.predict(forest.rows(5))
    return model, engines[0]


def test_machine_code_is_freed_with_its_model(monkeypatch):
    model, engine = used_model(monkeypatch)
    ensemble = weakref.ref(inside(model).spec.ensembles[0])
    assert not engine.closed
    del model
    gc.collect()
    assert engine.closed
    assert ensemble() is None


def test_neither_a_call_nor_freeing_code_waits_for_a_compile(monkeypatch):
    (model, _), dropped = used_model(monkeypatch), [*used_model(monkeypatch)]
    engine = dropped.pop()

    def serve():
        dropped.clear()
        gc.collect()
        return model.predict(np.zeros((5, model.n_features_in_)))

    with ThreadPoolExecutor(1) as pool, compiling, llvm.ffi.lib._lock:
        assert len(pool.submit(serve).result(timeout=60)) == 5
    assert not engine.closed
    used_model(monkeypatch)
    assert engine.closed


@pytest.mark.parametrize("part", [entry, direct])
@pytest.mark.parametrize("collecting", [True, False])
def test_no_collection_runs_while_code_is_generated(collecting, part, monkeypatch):
    seen, generate = [], part.generate
    monkeypatch.setattr(part, "generate", lambda *x: seen.append(gc.isenabled()) or generate(*x))
    try:
        (gc.enable if collecting else gc.disable)()
        run_alone(ops.exp, np.zeros(1))
        assert seen == [False] and gc.isenabled() == collecting
    finally:
        gc.enable()


def test_an_artifact_runs_on_plain_pointers():
    forest, spec = shaped("bushy")
    program, X = model_of(spec).program, np.asfortranarray(forest.rows(300, spec.schema.dtype.type))
    artifact = backends.load("llvm").generate(program, 128)
    code = jit.MachineCode([artifact.code], [artifact.entry], artifact.target)
    tables = np.array([table.ctypes.data for table in artifact.tables], np.uint64)
    scratch, out = np.full(artifact.scratch_bytes, 255, np.uint8), np.zeros_like(forest.scores(X))
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(code.addresses[artifact.entry])(
        tables.ctypes.data, scratch.ctypes.data, len(X), X.ctypes.data, *X.strides, out.ctypes.data
    )
    np.testing.assert_array_equal(out, forest.scores(X))


@pytest.mark.parametrize("count", [1, 700])
def test_one_program_gives_any_one_of_its_outputs(count):
    forest, spec = shaped("some_one_leaf")
    compiler, X = runner_of(model_of(spec)).compiler, forest.rows(count)
    plan = compiler.plan(count // 4)
    program = compiler.program(Signature(("predict", "apply", "predict_raw"), X.dtype), plan)
    run = compiler.backend.compile(program, plan.block)
    for place, name in enumerate(program.outputs):
        (result,) = compiler.backend.only(run, place)(X)
        np.testing.assert_array_equal(
            result, (forest.walk if name == "apply" else forest.scores)(X)
        )


@pytest.mark.parametrize(
    ("listed", "expected"), [({"neon": True}, "+neon,-sve"), ({"sve": True}, "+sve")]
)
def test_sve_is_turned_off_on_arm_unless_the_system_lists_it(listed, expected, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "neoverse-v1")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(listed))
    assert target.host.__wrapped__().features == expected


@pytest.mark.parametrize(
    ("files", "omp", "expected"),
    [
        ({}, "", 8),
        ({}, "3,2", 3),
        ({}, "0", 8),
        ({"cpu.max": "max 100000"}, "99", 8),
        ({"cpu.max": "150000 100000"}, "", 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", 8),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, "", 4),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, "", 3),
        ({"own": "0::/a\n", "a/cpu.max": "200000 100000", "b/cpu.max": "1 100000"}, "", 2),
        ({"own": "0::/outside\n", "cpu.max": "400000 100000"}, "", 4),
        (
            {
                "own": "3:memory:/b\n2:cpu,cpuacct:/a\n",
                "cpu/a/cpu.cfs_quota_us": "500000",
                "cpu/a/cpu.cfs_period_us": "100000",
            },
            "",
            5,
        ),
    ],
)
def test_the_default_thread_count(files, omp, expected, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    assert cores.available() == expected
