"""The clock and chance, where `namespaces` cannot see them.

Its copies miss code that Python or a library calls, such as a cached property or a dataclass's
factory. So one real run is watched, through this thread's profile hook.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any

from ...ir.garbage import uncollected
from .expressions import BATCH, CLOCK, SESSION, place_of, refuse
from .namespaces import is_followed, reads_outside

DRAWING = {"rvs", "sample"}  # the methods of scipy and pandas that use chance
SUSPECT = {*CLOCK, "random", "default_rng"}


class Watch:
    """What the user's code does in one run."""

    def __init__(self) -> None:
        self._ran: dict[CodeType, None] = {}
        self._places: list[str] = []  # where it has read the clock or chance

    @contextmanager
    def running(self) -> Iterator[None]:
        """What a collection runs, such as a monitor's timer, would pass for the user's code."""
        before: Any = sys.getprofile()
        sys.setprofile(self._note)
        try:
            with uncollected():
                yield
        finally:
            sys.setprofile(before if callable(before) else None)
            if hasattr(before, "enable"):  # cProfile's
                before.enable()

    def _note(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _is_users(frame):
            self._note_call(frame, reads_outside(function))
        elif event == "call" and _is_users(frame):
            self._ran[frame.f_code] = None
        elif event == "call" and frame.f_back and _is_users(frame.f_back):
            self._note_call(frame.f_back, frame.f_code.co_name in DRAWING)

    def _note_call(self, caller: FrameType, is_outside: bool) -> None:
        if is_outside and not self._places:
            self._places.append(place_of(caller.f_code, caller.f_lasti, caller.f_lineno))

    def check(self) -> None:
        """After the trace. The hook misses Cython's functions, so code with no copy is read."""
        seen = (x for _, x in SESSION.get().adapted.values() if type(x) is FunctionType)
        copied = {code for function in seen for code in _nested(function.__code__)}
        for code in (x for x in self._ran if x not in copied):
            for x in dis.get_instructions(code):
                if x.opname in ("LOAD_ATTR", "LOAD_METHOD") and x.argval in SUSPECT:
                    lines = (line for at, line in dis.findlinestarts(code) if at <= x.offset)
                    self._places.append(place_of(code, x.offset, [*filter(None, lines)][-1]))
        if self._places:
            refuse(f"it reads the clock or chance. {BATCH}", self._places[0])


def _is_users(frame: FrameType) -> bool:
    """Not of an installed package, such as those that pandas itself calls on."""
    is_installed = "-packages" in frame.f_code.co_filename
    return not is_installed and is_followed(frame.f_globals.get("__name__", ""))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _nested(inner)
