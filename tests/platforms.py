"""`make test-platforms`: treefold and its libraries on other systems, under emulation.

It installs what it needs, into the system and into build/platforms, so CI does not run it.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support.libraries import (
    SAVED,
    assert_same_bits,
    classifier_of_towns,
    example,
    example_answer,
    frame,
    run,
    saved,
    write_caller,
)
from support.saved_models import answers

import treefold

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / "platforms"
PACKAGES = {  # Debian's, by a program that each brings
    "qemu-aarch64-static": ["qemu-user-static"],
    "mmdebstrap": ["mmdebstrap"],
    "wine": ["wine", "wine64"],
    "aarch64-linux-gnu-gcc": ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"],
    "x86_64-w64-mingw32-gcc": ["gcc-mingw-w64-x86-64-win32"],
}
ENVIRONMENT = {
    **{name: x for name, x in os.environ.items() if not name.startswith(("OPENBLAS", "PYTHON"))},
    "WINEPREFIX": str(BUILD / "wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "ucrtbase=n,b",  # Python's own copy, since numpy needs more than wine's has
    "PYTHONUTF8": "1",
}
#: Runs in the other system. It writes what each saved model answers there.
SCORE_SAVED = """
import sys, numpy, pandas, treefold
from support.saved_models import FOLDER, answers
X = pandas.read_csv(FOLDER / "rows.csv", dtype={"town": "category"})
for path in FOLDER.glob("v*/*.treefold"):
    numpy.savez(f"{path.parent.name}-{path.stem}", **answers(treefold.load(path), X))
"""


class System(NamedTuple):
    target: str
    library: str
    cc: str
    emulator: list
    python: Path
    wheels: list  # pip's names for the platform


ARM = System(
    "linux-aarch64",
    "model.so",
    "aarch64-linux-gnu-gcc",
    ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", BUILD / "aarch64"],
    BUILD / "aarch64/usr/bin/python3",
    ["manylinux_2_28_aarch64", "manylinux2014_aarch64"],
)
WINDOWS = System(
    "windows-x86_64",
    "model.dll",
    "x86_64-w64-mingw32-gcc",
    ["wine"],
    BUILD / "windows/python.exe",
    ["win_amd64"],
)


def install(folder, *command):
    """Run a command that fills the folder, unless it has done so before."""
    done = folder.with_name(f"{folder.name}.installed")
    if not done.exists():
        shutil.rmtree(folder, ignore_errors=True)
        run(ROOT, *command)
        done.touch()


def from_conda(folder, *what):
    install(folder, "micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", *what)


@pytest.fixture(scope="module", autouse=True)
def tools():
    BUILD.mkdir(parents=True, exist_ok=True)
    if absent := [
        x for program, some in PACKAGES.items() if not shutil.which(program) for x in some
    ]:
        run(ROOT, "apt-get", "update")
        run(ROOT, "apt-get", "install", "-y", "--no-install-recommends", *absent)


@pytest.fixture(scope="module", params=[ARM, WINDOWS], ids=["aarch64", "windows"])
def system(request):
    if request.param is WINDOWS:
        from_conda(BUILD / "windows", "--platform", "win-64", "python=3.11")
    else:
        options = ["--variant=extract", "--arch=arm64", "--include=python3,libstdc++6"]
        sources = "/etc/apt/sources.list.d/debian.sources"
        install(BUILD / "aarch64", "mmdebstrap", *options, "bookworm", BUILD / "aarch64", sources)
    return request.param


@pytest.fixture(scope="module")
def python(system):
    """Runs the system's Python, with this checkout as `treefold`."""
    site = BUILD / f"{system.target}-packages"
    options = ["--target", site, "--only-binary=:all:", "--python-version=3.11"]
    options += [f"--platform={name}" for name in system.wheels]
    # pip takes the host's markers, so it leaves out the last two, which Windows needs.
    packages = ["numpy", "llvmlite", "pandas", "pytest", "colorama", "tzdata"]
    install(site, sys.executable, "-m", "pip", "install", *options, *packages)
    shutil.rmtree(site / "treefold", ignore_errors=True)
    for folder in ("converter", "ir", "strategies", "backends"):
        shutil.copytree(ROOT / folder, site / "treefold" / folder.removeprefix("converter"))
    path = (";" if system is WINDOWS else ":").join(map(str, [site, ROOT / "tests"]))
    command, environment = [*system.emulator, system.python], ENVIRONMENT | {"PYTHONPATH": path}
    return lambda folder, *arguments: run(folder, *command, *arguments, env=environment)


def test_the_llvm_tests(python):
    # TVM and torch are not installed there, and an emulated program cannot start another.
    cannot = "not tvm and not torch and not forked"
    chosen = f"llvm and ({os.environ.get('LLVM_TESTS') or 'llvm'}) and {cannot}"
    options = ["-q", "-p", "no:cacheprovider", "-m", "not exhaustive", "-k", chosen]
    print(
        python(
            ROOT, "-m", "pytest", *options, "tests/backends/test_llvm.py", "tests/ir/test_ops.py"
        )
    )


def test_the_saved_models(python, tmp_path):
    python(tmp_path, "-c", SCORE_SAVED)
    X, paths = frame(), list(SAVED.glob("v*/*.treefold"))
    assert paths
    for path in paths:
        with np.load(tmp_path / f"{path.parent.name}-{path.stem}.npz") as found:
            for method, wanted in answers(treefold.load(path), X).items():
                assert_same_bits(found[method], wanted)


@pytest.mark.parametrize("name", ["towns", "catboost"])
def test_a_library_from_c(name, system, tmp_path):
    model = classifier_of_towns() if name == "towns" else saved(name)
    model.to_library(tmp_path / system.library, system.target)
    wanted = write_caller(model, frame(2100), tmp_path)
    linking = ["model.lib"] if system is WINDOWS else ["model.so", "-Wl,-rpath,$ORIGIN"]
    run(tmp_path, system.cc, "caller.c", *linking, "-o", "caller.exe")
    run(tmp_path, *system.emulator, "caller.exe", env=ENVIRONMENT)
    assert (tmp_path / "results").read_bytes() == wanted


def test_a_library_picks_its_kernels_by_the_cpu(tmp_path):
    model = classifier_of_towns()
    model.to_library(tmp_path / "model.so", "linux-x86_64")
    wanted = write_caller(model, frame(2100), tmp_path)
    run(tmp_path, "cc", "caller.c", "model.so", "-Wl,-rpath,$ORIGIN", "-o", "caller")
    cpus = {"qemu64": "baseline", "SandyBridge": "baseline", "Haswell": "avx2"}
    cpus |= {"Haswell,-bmi2": "baseline", "Haswell,-xsave": "baseline"}
    for cpu, kernels in cpus.items():
        assert run(tmp_path, "qemu-x86_64-static", "-cpu", cpu, "caller") == kernels
        assert (tmp_path / "results").read_bytes() == wanted


def test_the_manuals_example_in_go(tmp_path, monkeypatch):
    from_conda(BUILD / "go", "go-nocgo")
    monkeypatch.chdir(tmp_path)
    wanted = example_answer()
    (tmp_path / "main.go").write_text(example("go"))
    environment = ENVIRONMENT | {"CGO_ENABLED": "1", "CC": "cc", "GOCACHE": str(BUILD / "go-cache")}
    label, chance = run(tmp_path, BUILD / "go/bin/go", "run", "main.go", env=environment).split()
    assert (label, float(chance)) == wanted
