"""What the readers give: objects, lists, and values that know where they stand."""

from typing import Literal, Self

MAX_DEPTH = 32  # what lies deeper is read as if it stood alone

Style = Literal["literal", "bare"]  # a bare value may be code, such as a variable or a type


class Value(str):
    __slots__ = ("cut", "end", "start", "style")
    start: int
    end: int
    style: Style
    cut: bool

    def __new__(cls, text: str, start: int, end: int, style: Style = "literal", *, cut: bool = False) -> Self:
        value = str.__new__(cls, text)
        value.start, value.end, value.style, value.cut = start, end, style, cut
        return value


class Object:
    """Its keys may repeat."""

    def __init__(self, members: "list[tuple[str, Node]] | None" = None) -> None:
        self.members = members or []


Node = Value | Object | list["Node"] | None
