"""What the manual says of erasable content, held against the code."""

import io
import os
import re
import textwrap
from pathlib import Path

import fastavro

from sealtrail.events.codec import decode, encode
from sealtrail.events.content import ENVELOPE_FIELDS, joined
from sealtrail.events.schema import kinds, schema_of
from sealtrail.policy.load import parse_policy
from tests.approvals.desk import POLICY
from tests.investigating.archives import call

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "content.md").read_text()


def test_the_table_lists_each_kinds_envelope():
    rows = re.findall(r"(?m)^\| (every kind|`\w+`) \| (`.*`) \|$", PAGE.partition("## Switching")[0])
    listed = {kind.strip("`"): set(re.findall(r"\w+", names)) for kind, names in rows}
    for kind in kinds():
        fields = {"kind", *(field["name"] for field in schema_of(kind).fields)}
        assert listed["every kind"] | listed.get(kind, set()) == fields & ENVELOPE_FIELDS, kind


def test_the_policys_lists_load():
    parse_policy(POLICY + re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])


def test_an_own_producers_event_is_joined():
    code = re.search(r"(?m)^    def split_off.*\n(?:     .*\n)+", (DOCS / "other-producers.md").read_text())[
        0
    ]
    exec(textwrap.dedent(code), names := {"fastavro": fastavro, "io": io, "os": os})
    event = call(arguments={"query": "tides"}, result_summary="High at six.")
    whole, headers = decode(encode(event)), names["split_off"](event)
    assert b"tides" not in encode(event)
    assert joined(decode(encode(event)), headers) == whole
