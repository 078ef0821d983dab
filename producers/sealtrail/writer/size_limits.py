"""Fits values to size limits. Whatever is cut leaves a mark with the whole's size and SHA-256."""

import hashlib

from msgspec.json import encode as to_json

from sealtrail.writer.values import Json

MAX_LIST_ITEMS = 128
MAX_ITEM_BYTES = 256
_MIN_SHARE_BYTES = 256  # room for a mark and a little of the value
_MAX_SHARED_LEVELS = 4  # each level encodes its members again


def cut_text(text: str, max_bytes: int) -> str:
    if len(text) * 4 <= max_bytes:
        return text
    whole = text.encode()
    if len(whole) <= max_bytes:
        return text
    mark = _mark(whole)
    return whole[: max_bytes - len(mark)].decode(errors="ignore") + mark


def cut_list(items: list[str]) -> list[str]:
    """The mark is an item itself, so a rule that checks each item against a list of names trips on it."""
    kept = [cut_text(item, MAX_ITEM_BYTES) for item in items[:MAX_LIST_ITEMS]]
    return kept if len(items) <= MAX_LIST_ITEMS else [*kept, _mark(to_json(items))]


def cut_json(value: Json, max_bytes: int) -> str:
    """Always valid JSON. The largest members give way, so that one huge argument hides no other."""
    whole = to_json(value)
    return (whole if len(whole) <= max_bytes else to_json(_fit(value, max_bytes, level=0))).decode()


def _fit(value: Json, max_bytes: int, level: int) -> Json:
    whole = to_json(value)
    if len(whole) <= max_bytes:
        return value
    if isinstance(value, str):
        return _start_of(value.encode(), max_bytes)
    if isinstance(value, dict | list) and level < _MAX_SHARED_LEVELS:
        members = list(value.values()) if isinstance(value, dict) else value
        sizes = [len(to_json(member)) for member in members]
        share = _largest_share(sizes, max_bytes - (len(whole) - sum(sizes)))
        if share >= _MIN_SHARE_BYTES:
            fitted = [_fit(member, share, level + 1) for member in members]
            return dict(zip(value, fitted, strict=True)) if isinstance(value, dict) else fitted
    return {"$cut": _start_of(whole, max_bytes - len('{"$cut":}'))}


def _largest_share(sizes: list[int], room: int) -> int:
    """The cap on each size at which they all fit."""
    for placed, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - placed)
        if size > share:
            return share
        room -= size
    return room


def _start_of(whole: bytes, max_json_bytes: int) -> str:
    mark = _mark(whole)
    keep = max_json_bytes - len(mark) - 2
    while len(to_json(text := whole[:keep].decode(errors="ignore") + mark)) > max_json_bytes:
        keep = keep * 3 // 4  # escapes made it longer
    return text


def _mark(whole: bytes) -> str:
    return f"[cut: {len(whole)} bytes, sha256:{hashlib.sha256(whole).hexdigest()}]"
