"""Holds docs/format.md against the code."""

import re
import textwrap
from hashlib import sha256
from pathlib import Path

from sealtrail.base.varint import encode_long
from sealtrail.chain.anchor import Anchor
from sealtrail.chain.content import EMPTY_OBJECT
from sealtrail.chain.keys import parse_keyring
from sealtrail.chain.links import format_frame
from sealtrail.chain.manifest import Manifest, parse_manifest, sign_manifest
from sealtrail.chain.note import parse_note
from sealtrail.chain.segment import format_header
from sealtrail.events.content import parse_header
from tests.verify.builder import GREETING, KEY, Chain, check, greeting, outcome, write

PAGE = (Path(__file__).parents[2] / "docs" / "format.md").read_text(encoding="utf-8")
SCHEMA, VALUES, BLOCK, MANIFEST, NOTE = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
STATED = dict(re.split(r"  +", line, maxsplit=1) for line in VALUES.splitlines())


def sized(data):
    return encode_long(len(data)) + data


def header_by_the_page():
    parts = (b"avro.schema", SCHEMA.encode(), b"avro.codec", b"zstandard")
    return b"Obj\x01\x04" + b"".join(map(sized, parts)) + b"\0" + bytes.fromhex(STATED["first link"])[:16]


def example():
    """The block comes from the page: zstd's output may differ between its versions."""
    junk = {"key": None, "headers": ((b"h", b"v"),), "value": b"junk"}
    segment = header_by_the_page() + bytes.fromhex(BLOCK)
    return Chain().seal(greeting("hi"), junk, {"key": None}, segment=segment)


def test_the_worked_example_is_what_the_code_computes():
    chain = example()
    computed = {
        "public key": KEY.public.format(),
        "schema": GREETING.source.decode(),
        "prefix": GREETING.prefix.hex(),
        "origin": chain.log.origin,
        "first link": chain[0].start.link,
        "node 0-1": chain[0].end.frontier[0],
        "root": chain[0].end.tree.root.hex(),
    }
    for number, (record, link) in enumerate(chain.entries[0]):
        computed |= {f"frame {number}": format_frame(record).hex(), f"link {number}": link.hex()}
    assert {name: value.replace(" ", "") for name, value in STATED.items()} == computed
    assert header_by_the_page() == format_header(bytes.fromhex(chain[0].start.link))
    assert sign_manifest(chain[0], KEY) == parse_manifest(MANIFEST.replace("\n", "").encode() + b"\n")


def test_the_worked_example_verifies(tmp_path):
    keys = parse_keyring(STATED["public key"])
    report = check(write(tmp_path, example()), keys=keys, pins=[parse_note(NOTE)])
    assert (outcome(report), report.records) == (("intact",), 3)


def test_a_content_object_and_a_content_header_are_as_described():
    schema = textwrap.dedent(re.search(r"^    \{\n.*?^    \}\n", PAGE, re.DOTALL | re.MULTILINE)[0]).encode()
    assert format_header(sha256(schema).digest(), schema) == EMPTY_OBJECT
    fields = bytes.fromhex(re.search(r"salt as `(.*?)`", PAGE)[1])
    assert parse_header(b"\x01" + bytes(16) + fields) == {"message": "hi"}


def test_every_member_of_an_anchor_is_described():
    section = PAGE.partition("## Anchors")[2].partition("### Attestations")[0]
    described = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.*?) \|", section)))
    assert described == [*Anchor.__struct_fields__, "signature"]


def test_every_member_of_a_manifest_is_described():
    described = " ".join(re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE))
    assert [name for name in Manifest.__struct_fields__ if f"`{name}`" not in described] == []
