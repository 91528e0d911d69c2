"""Counts the memory traffic, launches and waits of a program, from the text of its optimised HLO.

A launch reads each operand and writes each result once, as if no cache outlived it. Of an operand that it
only slices or gathers from, it reads what it takes, and an update in place writes only the update.
A scatter is charged for reading and writing its whole target, however few of the cells it touches.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all"}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(, .*)?$")


class Instruction(NamedTuple):
    name: str
    size: int
    kind: str
    operands: list[str]
    attributes: str


Computation = dict[str, Instruction]


def _size(shape: str) -> int:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", axes))) for bits, axes in arrays)


def parse(text: str) -> dict[str, Computation]:
    """The computations by name. The program starts at "ENTRY"."""
    module: dict[str, Computation] = {}
    for line in text.splitlines():
        if start := re.match(r"(ENTRY|%\S+) .*\{$", line):
            current = module[start[1].lstrip("%")] = {}
        elif module and (found := _INSTRUCTION.match(line)):
            name, shape, kind, operands, attributes = found.groups("")
            current[name] = Instruction(
                name, _size(shape), kind, re.findall(r"%([\w.-]+)", operands), attributes
            )
    return module


def _bytes_read(value: Instruction, fusion: Computation) -> int:
    def taken_by(user: Instruction) -> int:
        if user.kind == "bitcast":
            return _bytes_read(user, fusion)
        if user.operands[0] == value.name and user.kind == "dynamic-update-slice":
            return 0
        is_part = user.operands[0] == value.name and user.kind in ("slice", "dynamic-slice", "gather")
        return user.size if is_part else value.size

    users = [each for each in fusion.values() if value.name in each.operands]
    return min(value.size, sum(map(taken_by, users))) if users else value.size


def _bytes_written(value: Instruction, fusion: Computation) -> int:
    if value.kind in ("tuple", "bitcast"):
        return sum(_bytes_written(fusion[name], fusion) for name in value.operands)
    return fusion[value.operands[1]].size if value.kind == "dynamic-update-slice" else value.size


def _called(module: dict[str, Computation], instruction: Instruction, role: str) -> list[Computation]:
    names = re.search(rf"\b{role}=(\{{.*?\}}|\S+)", instruction.attributes)
    return [module[name] for name in re.findall(r"%([\w.-]+)", names[1])] if names else []


def launch_bytes(module: dict[str, Computation], within: Computation, launch: Instruction) -> int:
    if launch.kind != "fusion":
        return launch.size + sum(within[name].size for name in launch.operands)
    (fusion,) = _called(module, launch, "calls")
    reads = sum(_bytes_read(each, fusion) for each in fusion.values() if each.kind == "parameter")
    return reads + _bytes_written(list(fusion.values())[-1], fusion)


def traffic(module: dict[str, Computation], computation: Computation, turns: int) -> Counter[str]:
    """The bytes, launches and waits. A loop of unknown length makes that many `turns`."""
    total: Counter[str] = Counter()
    for each in computation.values():
        if each.kind == "while":
            known = re.search(r'known_trip_count":\{"n":"(\d+)"', each.attributes)
            parts = _called(module, each, "body") + ([] if known else _called(module, each, "condition"))
            turn = sum((traffic(module, part, turns) for part in parts), Counter(waits=0 if known else 1))
            total += Counter(
                {name: count * (int(known[1]) if known else turns) for name, count in turn.items()}
            )
        elif each.kind == "conditional":
            branches = (traffic(module, part, turns) for part in _called(module, each, "branch_computations"))
            total += max(branches, key=lambda branch: branch["bytes"]) + Counter(waits=1)
        elif each.kind == "call":
            total += traffic(module, *_called(module, each, "to_apply"), turns)
        elif each.kind not in _FREE and "AllocateBuffer" not in each.attributes:
            total += Counter(bytes=launch_bytes(module, computation, each), launches=1)
    return total
