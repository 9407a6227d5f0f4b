"""The llvm back end for other CPUs than this one."""

import dataclasses
import re

from treefold.backends.codegen import target
from treefold.backends.llvm import LlvmBackend

HOST = target.host()
BASELINE = target.Target(HOST.triple, "x86-64", "+sse2")
AVX512 = target.Target(HOST.triple, "x86-64-v4", "+avx2,+avx512bw")
VBMI = target.Target(HOST.triple, "x86-64-v4", "+avx2,+avx512bw,+avx512vbmi")

DECLARED = re.compile(r'declare (<(\d+) x (\w+)>) @"(imitated\.(permvar|vpermi2var)[^"]*)".*')
PERMUTE = """
define internal {vector} @"{name}"({vector} %low, {vector} %index{more}) noinline {{
start:
  %table = alloca {vector}, i32 2
  %upper = getelementptr {vector}, {vector}* %table, i32 1
  store {vector} %low, {vector}* %table
  store {vector} {high}, {vector}* %upper
  %items = bitcast {vector}* %table to {item}*
  br label %loop
loop:
  %lane = phi i32 [0, %start], [%next, %loop]
  %before = phi {vector} [%index, %start], [%after, %loop]
  %given = extractelement {vector} %index, i32 %lane
  %bits = and {item} %given, {mask}
  %place = getelementptr {item}, {item}* %items, {item} %bits
  %found = load {item}, {item}* %place
  %after = insertelement {vector} %before, {item} %found, i32 %lane
  %next = add i32 %lane, 1
  %done = icmp eq i32 %next, {lanes}
  br i1 %done, label %end, label %loop
end:
  ret {vector} %after
}}
"""


class Imitation(LlvmBackend):
    """It runs AVX-512's kernels without it. Only their permutes need it, and those become loops."""

    def generate(self, *arguments):
        artifact = super().generate(*arguments)
        code = DECLARED.sub(_permute, artifact.code.replace("llvm.x86.avx512.", "imitated."))
        return dataclasses.replace(artifact, code=code, target=HOST)


def _permute(declared):
    vector, lanes, item, name, kind = declared.groups()
    more, high = (f", {vector} %high", "%high") if kind == "vpermi2var" else ("", "%low")
    names = {"vector": vector, "lanes": lanes, "item": item, "name": name}
    return PERMUTE.format(**names, more=more, high=high, mask=2 * int(lanes) - 1)


def compiled_for(cpu, block=None, n_threads=None):
    is_here = cpu == HOST or all(HOST.has(x[1:]) for x in cpu.features.split(","))
    backend = (LlvmBackend if is_here else Imitation)("cpu", n_threads, cpu)
    if block:
        backend.costs = dataclasses.replace(backend.costs, blocks=(block,))
    return backend
