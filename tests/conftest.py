"""The `cuda` back end meets a stand-in for NVIDIA's driver, unless `--gpu` is given."""

import gc
import os
from contextlib import nullcontext

import pytest
from support import gpu_standin


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the cuda back end on a real GPU")


def pytest_collection_finish():
    gc.freeze()  # or each full collection goes through all the libraries' objects


@pytest.fixture(autouse=True, scope="session")
def _driver(pytestconfig):
    real = pytestconfig.getoption("--gpu")
    with nullcontext() if real else gpu_standin.answering(gpu_standin.StandIn()):
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_code_comes_from_a_developers_cache():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TREEFOLD_CACHE", raising=False)
        yield


@pytest.fixture(autouse=True)
def _the_drivers_rules_are_kept():
    yield
    found, gpu_standin.faults[:] = gpu_standin.faults[:], []
    assert found == []


@pytest.fixture(autouse=True)
def _arrow_keeps_time_zones():
    """Importing `pyspark.pandas`, as FLAML does, sets this for the whole process.

    With `monkeypatch` here, each test's own patches would outlast its stand-in for the driver.
    """
    os.environ.pop("PYARROW_IGNORE_TIMEZONE", None)


@pytest.fixture
def standin():
    """A new one, for a test that looks into it or makes it fail."""
    with gpu_standin.answering(gpu_standin.StandIn()) as library:
        yield library
