"""The step between a program and an executable: generate an `Artifact`, and then load it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...ir.garbage import uncollected
from ...ir.program import Array, Program, Type
from ..base import Backend, Executable, compiling
from .target import Target


@dataclass(frozen=True)
class Artifact:
    """A program as code and tables. It knows nothing of Python, or of where it will be loaded.

    Its entry takes plain pointers and 64-bit integers:

        void entry(tables, scratch, n_rows,
                   data, row_stride, column_stride,    for each input; strides are in bytes
                   out)                                for each output: row-major, or null to skip

    `tables` holds each table's address, in 8 bytes. A load may read up to a cache line past the
    end of a table, and must find zeros there. `scratch` may hold anything when the call begins.
    """

    code: str  # LLVM IR
    entry: str  # the name of its function
    target: Target
    tables: Sequence[Array]
    scratch_bytes: int  # for each block that is being worked on
    block: int  # the rows that it works on at once
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]


@contextmanager
def generating() -> Iterator[None]:
    """Holds off the garbage collector, so that the IR's many objects are collected while young.

    Otherwise they set off full collections, each of which stops every thread for 0.1 s or more.
    """
    with compiling, uncollected():
        yield


class GeneratingBackend(Backend):
    """A back end that writes its own machine code."""

    always_in_order = True

    def compile(self, program: Program, chunk_rows: int) -> Executable:
        with generating():
            artifact = self.generate(program, chunk_rows)
        return self.load(artifact)

    @abstractmethod
    def generate(self, program: Program, block: int) -> Artifact:
        """The code and tables. This needs no device, so it also serves other machines."""

    @abstractmethod
    def load(self, artifact: Artifact) -> Executable:
        """Put an artifact on this back end's device, ready to be called from Python."""
