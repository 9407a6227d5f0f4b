"""What every back end provides."""

from __future__ import annotations

import copy
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..ir.costs import Costs
from ..ir.errors import OptionError
from ..ir.program import Array, Program
from ..ir.trees import MAX_DEPTH
from . import driver

#: Takes an array for each of a program's inputs, of any length, and gives one for each output.
Executable = Callable[..., Sequence[Any]]

#: Held for the whole of a compile, and by nothing that a call needs once its code exists.
#: A fork waits for it. Otherwise the child would find this lock, and LLVM's, held for ever.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


class Binary(NamedTuple):
    """A compiled program as data, which another process on a like machine can run."""

    facts: dict[str, Any]  # JSON values
    parts: Sequence[
        Array
    ]  # only their bytes are kept, and come back aligned and padded as tables are


class Backend(ABC):
    """Turns programs into executables, for one device."""

    name: str
    costs: Costs
    kernels: frozenset[str] = frozenset()  # the composite ops that it runs without their definition
    takes_tensors = False  # whether its executables, given torch tensors, return torch tensors
    pads = False  # whether every call is padded to whole chunks, so one program serves them all
    compiles_slowly = False  # if so, models are verified on numpy, to spare a compile
    always_in_order = False  # whether a `sum` has just the bits of a chain of additions
    max_depth = MAX_DEPTH  # of a tree
    fuse_levels = 1  # tree levels per stage, unless the user says otherwise
    chunk_bytes = 8 * 2**20  # how much memory the values of one chunk should take

    def __init__(self, device: str, n_threads: int | None) -> None:
        self.device, self.n_threads = device, n_threads
        self.adds_in_order = False

    def adding_in_order(self) -> Backend:
        """A copy that sums floats in model order. All but torch and onnx do so unasked."""
        other = copy.copy(self)
        other.adds_in_order = True
        return other

    def refuse_other_devices(self) -> None:
        if self.device != "cpu":
            raise OptionError(
                f"The {self.name!r} back end runs only on the CPU, not on device "
                f"{self.device!r:.60}. Use backend='torch'."
            )

    def chunk_rows(self, program: Program, block: int | None) -> int:
        """How many rows to work on at once. `block` is one of `costs.blocks`, if there are any."""
        return block or program.rows or driver.fitting_rows(program, self.chunk_bytes)

    def shared_outputs(self, wanted: str, outputs: tuple[str, ...]) -> tuple[str, ...]:
        """Which of a model's outputs the program for `wanted` should give, to spare compiles."""
        return (wanted,)

    def only(self, run: Executable, place: int) -> Executable:
        """An executable whose first result is the output at this place among those of `run`."""
        return (lambda *inputs: run(*inputs)[place:]) if place else run

    def direct(
        self, run: Executable, places: Sequence[int], limits: Array | None, keeps_gil: bool
    ) -> Callable[[Array], Any] | None:
        """A function with no Python in it, which scores an array on one thread, if there is one.

        It gives the output at the one place, or a list of those at several ascending places. If a
        value is outside the `ValueCheck.limits`, it gives None. With `keeps_gil`, it keeps the GIL.
        """
        return None

    @abstractmethod
    def compile(self, program: Program, chunk_rows: int) -> Executable:
        """An executable that cuts its inputs into chunks of this many rows."""


class StoringBackend(Backend):
    """A back end whose code can be kept in a cache."""

    @abstractmethod
    def machine(self) -> Any:
        """All that a `Binary` depends on, besides its program and treefold's own source."""

    @abstractmethod
    def to_binary(self, program: Program, chunk_rows: int) -> Binary: ...

    @abstractmethod
    def from_binary(self, binary: Binary) -> Executable: ...
