"""Real agents' calls, through the real commands with default settings, and then read as an outsider would."""

import io
import json
import re
from collections import Counter

import fastavro
import pytest

from sealtrail.events.codec import decode

# Model-written from a reading of the data. They share nothing with the product's rules.
LABELLED = re.compile(
    r"""(?i)(?<!\[)\b(first.name|last.name|full_name|dob|date_of_birth|address[12]|street|zip|user.id|customer_id"""
    r"""|payment_id|payment_method_id|id number|passport number|phone.number|email|password)"""
    r"""\\*["']?: ?\\*["']?(?![\["'\\ ]|null|\Z)([^"'\\]*)"""
)
SHAPED = re.compile(
    r"\w[\w.]+@[a-z]|\d{3}-\d{3}-\d{4}|\b(?:CH93|DE89|GB29|SE35)\w{6}|\b[a-z]+_[a-z]+_\d{4}\b|_card_\d{7}"
)
MARK = re.compile(r"\[(\w+)(?::\w{16})?\]")


def sealed_events(deployment):
    for entry in deployment.s3.list_objects_v2(Bucket=deployment.bucket)["Contents"]:
        if entry["Key"].endswith(".avro") and ".events/" in entry["Key"]:
            body = deployment.s3.get_object(Bucket=deployment.bucket, Key=entry["Key"])["Body"].read()
            yield from (decode(record["value"]) for record in fastavro.reader(io.BytesIO(body)))


@pytest.mark.partitions(1)
def test_no_labelled_value_is_sealed_and_nothing_else_is_lost(deployment, shared_data):
    path = shared_data / "tool-calls.jsonl"
    for command in (("ingest", path), ("seal", "--once"), ("verify",)):
        assert deployment.run(*command).returncode == 0
    calls = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    counts = Counter()
    for call, event in zip(calls, sealed_events(deployment), strict=True):
        given = f"{json.dumps(call['arguments'], ensure_ascii=False)} {call['result_summary']}".strip()
        arguments = json.dumps(json.loads(event["arguments"]), ensure_ascii=False)
        sealed = f"{arguments} {event['result_summary']}".strip()
        assert (LABELLED.findall(sealed), SHAPED.findall(sealed)) == ([], [])
        between_marks = map(re.escape, MARK.sub("\0", sealed).replace('"\0"', "\0").split("\0"))
        assert re.fullmatch(".+?".join(between_marks), given, re.DOTALL)
        counts["labelled"] += bool(LABELLED.search(given))
        counts["changed"] += sealed != given
        counts["code changed"] += call["source"] == "swe-smith" and sealed != given
    assert counts == {"labelled": 1531, "changed": 2731, "code changed": 0}
