"""Builds archives with erasable content, without Kafka or a sealer."""

from datetime import timedelta
from hashlib import sha256

from msgspec.structs import replace

from sealtrail.chain import names
from sealtrail.chain.content import (
    CONTENT_HEADER,
    Content,
    format_content_object,
    format_content_record,
    without,
)
from sealtrail.chain.manifest import ERASABLE_FORMAT, ContentRef
from sealtrail.chain.segment import parse_blocks
from sealtrail.events.content import ENVELOPE_FIELDS, split
from sealtrail.events.schema import schema_of
from sealtrail.events.signing import sign_event
from tests.verify.builder import Chain

ERASABLE = "sealtrail.events.erasable"
CONTENT_BUCKET = "example-content"
CONTENT_DAYS = 10


def seeded_event(kind, marker):
    """The fields of an event, with the marker in every one that is content. JSON fields are parsed."""
    event = {"kind": kind, **({"execution_status": "success"} if kind == "tool_call" else {})}
    for field in schema_of(kind).fields:
        name, text = field["name"], f"{marker} {field['name']}"
        if name not in ENVELOPE_FIELDS:
            is_json = field.get("content") == "json"
            event[name] = {text: text} if is_json else text if field["type"] == "string" else [text]
        elif field["type"] == "string" and "default" not in field and name not in ("event_id", "agent_id"):
            event[name] = "name"
    return event


def unpacked(data):
    """A stored object's bytes, with the blocks of a segment or content object unpacked."""
    return b"".join(block for _, block in parse_blocks(data, 1 << 30)) if data[:4] == b"Obj\x01" else data


def stored_in(deployment, bucket):
    """Every version of every object in a real bucket, unpacked and joined."""
    pages = deployment.s3.get_paginator("list_object_versions").paginate(Bucket=bucket)
    versions = [version for page in pages for version in page.get("Versions", [])]
    replies = (
        deployment.s3.get_object(Bucket=bucket, Key=v["Key"], VersionId=v["VersionId"]) for v in versions
    )
    return b"".join(unpacked(reply["Body"].read()) for reply in replies)


def split_record(event, key=None, locked=()):
    """A record's fields as an agent sends them, signed if there is a key."""
    value, content = split(event, locked)
    headers = [] if content is None else [(CONTENT_HEADER, content)]
    if key:
        name, signature = sign_event(key, value, content)
        headers.append((name.encode(), signature))
    return {"key": event["agent_id"].encode(), "value": value, "headers": tuple(headers)}


class ErasableChain(Chain):
    """One partition of the erasable topic. `objects` holds the keys of both buckets."""

    def __init__(self, number=0, *, topic=ERASABLE, content_days=CONTENT_DAYS, **options):
        super().__init__(number, topic=topic, **options)
        self._content_days = content_days

    def seal(self, *values, forge=None, **options):
        """A value is an event, which is split, or whatever `Chain.seal` takes, as Kafka delivers it."""
        records = [v if isinstance(v, dict) else {"value": v} for v in values]
        records = [split_record(record) if "kind" in record else record for record in records]
        framed = [{**record, "headers": tuple(map(_hashed, record.get("headers", ())))} for record in records]

        def with_content(manifest):
            first = manifest.offsets.end - len(records)
            contents = [
                Content(offset, headers)
                for offset, record in enumerate(records, first)
                if (headers := tuple(h[1] for h in record.get("headers", ()) if _is_content(*h)))
            ]
            fields = {"content_object": self._stored_content(manifest, contents)} if contents else {}
            return {**fields, **(forge(manifest) if forge else {})}

        return super().seal(*framed, forge=with_content, **options)

    def remove(self, sequence, *offsets):
        """Rewrites a manifest's content object without these records. It writes no excision."""
        reference = self[sequence].content_object
        data, until = self.objects[reference.key]
        self.objects[reference.key] = without(data, offsets, reference.unpacked_size), until
        return self

    def _empty(self):
        return replace(super()._empty(), format=ERASABLE_FORMAT)

    def _stored_content(self, manifest, contents):
        first, last = contents[0].offset, contents[-1].offset
        key = names.content_key(manifest.partition, manifest.sequence, first, last, "0" * 16)
        until = manifest.sealed_at + timedelta(days=self._content_days, seconds=1)
        self.objects[key] = format_content_object(contents), until
        size = sum(len(format_content_record(*content)) for content in contents)
        return ContentRef(CONTENT_BUCKET, key, until, len(contents), size)


def _is_content(name, value):
    return name == CONTENT_HEADER and value is not None


def _hashed(header):
    return (header[0], sha256(header[1]).digest()) if _is_content(*header) else header
