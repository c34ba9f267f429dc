"""LLVM's types, values and constants, with their text."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


@dataclass(frozen=True, eq=False)
class Type:
    """Made by `vector`, so equal types are one object. One lane is a scalar."""

    element: str
    lanes: int
    text: str

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    def of(self, element: str) -> Type:
        return vector(element, self.lanes)

    def __str__(self) -> str:
        return self.text


@cache
def vector(element: str, lanes: int, /) -> Type:
    return Type(element, lanes, element if lanes == 1 else f"<{lanes} x {element}>")


VOID, PTR, I1, I8, I32, I64 = (vector(x, 1) for x in ("void", "ptr", "i1", "i8", "i32", "i64"))


@dataclass(slots=True, eq=False)
class Value:
    type: Type
    text: str
    #: How many loops and branches surround its definition.
    depth: int = 0
    #: The value of every lane, if they are known to be equal.
    scalar: Value | None = None

    @property
    def truth(self) -> bool | None:
        """What every lane of a condition holds, if that is known now."""
        return {"true": True, "false": False}.get((self.scalar or self).text)

    def __str__(self) -> str:
        return f"{self.type.text} {self.text}"


def constant(type: Type, number: float) -> Value:
    """`number` in every lane. A float must be one that the type can hold."""
    if type.element in _FLOAT_BITS:
        text = "0x" + struct.pack(">d", number).hex()
    elif type.element == "i1":
        text = "true" if number else "false"
    else:
        half = 1 << (type.bits - 1)
        text = str((int(number) + half) % (2 * half) - half)
    scalar = Value(vector(type.element, 1), text)
    return scalar if type.lanes == 1 else Value(type, f"splat ({scalar})", 0, scalar)


def constants(element: str, numbers: Sequence[int]) -> Value:
    """One integer for each lane."""
    type = vector(element, len(numbers))
    if len(set(numbers)) == 1:
        return constant(type, numbers[0])
    return Value(type, f"<{', '.join(f'{element} {int(n)}' for n in numbers)}>")
