"""From LLVM IR to machine code in this process."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm

from ..base import compiling
from ..codegen.target import Target

#: Engines and their contexts, whose code nothing can call any more.
_unused: deque[tuple[Any, Any]] = deque()


class MachineCode:
    """Compiled functions. Their memory is freed with this object, or else by the next compile.

    No IR passes are run: the kernels are written as vector code already, and so they compile in a
    fraction of the time, and alike on every release of LLVM.
    """

    def __init__(
        self,
        sources: Sequence[str] | bytes,
        names: Sequence[str],
        target: Target,
        keep: Callable[[bytes], None] | None = None,
    ) -> None:
        """`keep` is given the code as bytes, which can later take the place of `sources`."""
        with compiling:
            context = llvm.create_context()  # of its own, since a context only ever grows
            texts = (
                [f'target triple = "{target.triple}"'] if isinstance(sources, bytes) else sources
            )
            engine = llvm.create_mcjit_compiler(_module(texts, context), target.machine())
            if isinstance(sources, bytes):
                engine.set_object_cache(None, lambda _: sources)
            elif keep:
                engine.set_object_cache(lambda _, code: keep(code))
            engine.finalize_object()
            self.addresses: dict[str, int] = {x: engine.get_function_address(x) for x in names}
            _free_unused()
        # Not at exit, when a daemon thread may still be running the code.
        weakref.finalize(self, _retire, engine, context).atexit = False


def object_file(source: str, target: Target) -> bytes:
    """The same code, for a linker. What it defines is hidden from the library's users."""
    with (
        compiling,
        llvm.create_context() as context,
        _module([source], context) as module,
        target.machine(jit=False) as machine,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.linkage == llvm.Linkage.external:
                value.visibility = "hidden"
        return bytes(machine.emit_object(module))


def _module(sources: Sequence[str], context: Any) -> Any:
    module, *others = (llvm.parse_assembly(source, context) for source in sources)
    for other in others:
        module.link_in(other)
    module.verify()
    return module


def _retire(engine: Any, context: Any) -> None:
    """The garbage collector calls this on any thread, even in a request, so it must not wait.

    Every call into llvmlite takes one lock, which a compile holds for most of its time.
    """
    _unused.append((engine, context))
    if compiling.acquire(blocking=False):
        try:
            _free_unused()
        finally:
            compiling.release()


def _free_unused() -> None:
    while _unused:
        engine, context = _unused.pop()
        engine.close()
        context.close()
