"""Chooses between the kernel, which is compiled from the Rust in `schemas/kernel`, and plain Python.

    @compiled
    def scan_block(block: bytes, count: int, link: bytes) -> ...:
        ...  # the reference, which runs where there is no kernel

The two give the same results and raise the same errors, so no caller asks which it has.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar, cast

from sealtrail.kernel.sources import sources_sha256
from sealtrail.kernel.switch import plain_python_wanted

__all__ = ["REFERENCES", "WHY_ABSENT", "compiled"]

Reference = TypeVar("Reference", bound=Callable[..., Any])


def _load() -> tuple[ModuleType | None, str | None]:
    if plain_python_wanted():
        return None, "SEALTRAIL_PLAIN_PYTHON is set"
    try:
        native = import_module("sealtrail.kernel._native")
    except ModuleNotFoundError:
        return None, "it was installed without its compiled part"
    except ImportError:
        return None, "its compiled part does not load on this host"
    if sources_sha256() not in (None, native.SOURCES):
        return None, "its Rust sources have changed since they were compiled"
    return native, None


_NATIVE, WHY_ABSENT = _load()
REFERENCES: dict[str, Callable[..., Any]] = {}  # by name, for the tests that hold the two equal


def compiled(reference: Reference) -> Reference:
    """The kernel's function or class of the same name, or else `reference` itself."""
    REFERENCES[reference.__name__] = reference
    return cast(Reference, getattr(_NATIVE, reference.__name__)) if _NATIVE else reference
