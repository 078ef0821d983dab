"""Proves many leaves of one tree at once: each run of other leaves is given as a few subtree roots.

That costs no hash between neighbours, where a path for each leaf would cost twenty or thirty.
"""

from collections.abc import Iterator, Sequence

from sealtrail.chain.tree import Tree, node_hash
from sealtrail.errors import FormatError


def hide(start: int, leaves: Sequence[bytes]) -> tuple[str, ...]:
    """The roots that stand for `leaves`, the first of which has the index `start`."""
    runs = (leaves[low - start : low - start + width] for low, width in _subtrees(start, start + len(leaves)))
    return tuple(Tree().grown(run).root.hex() for run in runs)


class Regrowth:
    """Grows a tree from leaves and from what `hide` gave for those between them."""

    def __init__(self, start: Tree) -> None:
        self._size, self._frontier = start.size, list(start.frontier)

    @property
    def tree(self) -> Tree:
        return Tree(self._size, tuple(self._frontier))

    def skip_to(self, index: int, roots: Sequence[str]) -> None:
        if index < self._size:
            raise FormatError("a record is repeated or out of order")
        widths = [width for _, width in _subtrees(self._size, index)]
        if len(widths) != len(roots):
            raise FormatError("a record is missing, or the hashes for those left out do not fit")
        for width, root in zip(widths, roots, strict=True):
            self.add(bytes.fromhex(root), width)

    def add(self, node: bytes, width: int = 1) -> None:
        position = self._size // width
        while position & 1:
            node, position = node_hash(self._frontier.pop(), node), position >> 1
        self._frontier.append(node)
        self._size += width


def _subtrees(low: int, high: int) -> Iterator[tuple[int, int]]:
    """The start and width of the largest complete subtrees that fill a range, from left to right."""
    while low < high:
        fits = 1 << (high - low).bit_length() - 1
        width = min(fits, low & -low) if low else fits
        yield low, width
        low += width
