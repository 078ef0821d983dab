"""Writes one partition's manifests, each after the last."""

import secrets
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from sealtrail.archive import Manifests
from sealtrail.base.partition import Partition
from sealtrail.chain import names
from sealtrail.chain.checkpoint import Log
from sealtrail.chain.manifest import (
    ERASABLE_FORMAT,
    FORMAT,
    ChainState,
    ContentRef,
    Manifest,
    Offsets,
    Period,
    Previous,
    Restart,
    SchemaRef,
    SegmentRef,
    SignedManifest,
    parse_manifest,
    sign_manifest,
)
from sealtrail.errors import ConfigError, FormatError, UnavailableError
from sealtrail.kafka.registry import NoAnswerError
from sealtrail.sealer import notices
from sealtrail.sealer.commit import Attachment, Committer, ContentUpload, lock_end
from sealtrail.sealer.context import Context
from sealtrail.sealer.interfaces import TopicState
from sealtrail.sealer.open_segment import MAX_UNKNOWN_SCHEMAS, OpenContent, OpenSegment

MAX_REGISTERED_SCHEMAS = 256  # keeps a manifest within its size


class _SchemaListing(NamedTuple):
    sources: dict[bytes, bytes | None]  # by prefix; None if unknown
    more_unknown: bool
    outage: str  # why the registry was not waited for


def _list_schemas(context: Context, segment: OpenSegment, *, can_wait: bool) -> _SchemaListing:
    """Raises NoAnswerError while the registry is worth waiting for: a manifest cannot be corrected later."""
    sources = {prefix: context.schemas.get(prefix) for prefix in segment.prefixes}
    unknown = sum(source is None for source in sources.values())
    more, registered, outage = segment.more_unknown_schemas, 0, ""
    for prefix, seen_at in segment.registry_ids():
        if prefix in sources:
            continue
        try:
            schema = context.registry.schema(prefix, seen_at) if context.registry else None
        except NoAnswerError as error:
            if can_wait and not error.overdue:
                raise NoAnswerError(f"{error} Sealing waits for up to registry.seal_wait_seconds.") from None
            schema, outage = None, str(error)
        if schema and registered < MAX_REGISTERED_SCHEMAS:
            sources[prefix], registered = schema.source, registered + 1
        elif unknown < MAX_UNKNOWN_SCHEMAS:
            sources[prefix], unknown = None, unknown + 1
        else:
            more = True
    return _SchemaListing(sources, more, outage)


class OvertakenError(Exception):
    """Another manifest won this sequence number."""


class ManifestWriter:
    def __init__(self, context: Context, partition: Partition) -> None:
        self._context = context
        self._partition = partition
        self.trust = context.load_trust()
        self._committer = Committer(context.store, partition, self.trust)
        self._head = self._committer.head()

    @property
    def head(self) -> Manifest | None:
        return self._head.manifest if self._head else None

    def anchor(self) -> Manifest | None:
        """The manifest that ends in the last sealed record which Kafka should still agree with."""
        chain, manifest = Manifests(self._context.store, self._partition, self.trust.keyring), self.head
        while manifest and manifest.last_record is None and manifest.log.generation:
            first = _first_of_generation(chain, manifest)
            # After any other restart, all that Kafka held was sealed anew.
            if not (first and first.restart and first.restart.reason in ("checkpoint", "loss")):
                return None
            before = chain.before(first.sequence)
            manifest = before.manifest if before else None
        return manifest

    def write(
        self,
        log: Log,
        topic: TopicState,
        segment: OpenSegment,
        period: Period,
        covered_until: datetime,
        restart: tuple[Restart, Offsets] | None = None,
        *,
        can_wait: bool = True,
    ) -> SignedManifest:
        context, last = self._context, self.head
        sequence = last.sequence + 1 if last else 0
        listing = _list_schemas(context, segment, can_wait=can_wait)
        if listing.outage:
            with suppress(UnavailableError):  # the manifest says it too, and must not wait for Kafka
                context.notify(notices.unknown_schemas(self._partition, sequence, listing.outage))
        now = context.clock.now()
        sealed_at = max(now, period.start, covered_until, last.sealed_at if last else now)
        self._check_own_key(sealed_at)
        retain_until = lock_end(sealed_at, context.retain_days)
        schemas, attachments = self._schemas(listing, retain_until)
        reference = None
        if segment.record_count:
            data, digest = segment.packed()
            key = names.segment_key(self._partition, period.start, sequence, digest)
            reference = SegmentRef(key, len(data), digest, segment.unpacked_size)
            attachments.append(Attachment(key, data, retain_until, digest))
        content_object, upload = self._content(segment.content, sequence, sealed_at)
        manifest = Manifest(
            format=ERASABLE_FORMAT if segment.erasable else FORMAT,
            log=log,
            sequence=sequence,
            previous=self._previous(),
            restart=restart[0] if restart else None,
            content=context.topics[log.topic],
            topics=tuple(t for t in context.topics if t == log.topic or t not in context.unlisted_topics),
            partition_count=topic.partition_count,
            cleanup_policy=topic.cleanup_policy,
            timestamp_type=topic.timestamp_type,
            period=period,
            period_seconds=context.settings.period_seconds,
            covered_until=max(covered_until, period.start, last.covered_until if last else period.start),
            sealed_at=sealed_at,
            retain_until=retain_until,
            offsets=restart[1] if restart else segment.offsets,
            record_count=segment.record_count,
            record_times=segment.times,
            start=segment.start,
            end=ChainState.of(segment.link, segment.tree),
            last_record=segment.last_record or (last.last_record if last and not restart else None),
            segment=reference,
            schemas=schemas,
            more_unknown_schemas=listing.more_unknown,
            content_object=content_object,
        )
        signed = sign_manifest(manifest, context.key)
        _check_readable(signed, self._partition)
        if not self._committer.commit(signed, self._head, attachments, upload):
            raise OvertakenError
        context.stored_schemas.update(schema.key for schema in schemas if schema.key)
        self._head = signed
        return signed

    def _content(
        self, content: OpenContent, sequence: int, sealed_at: datetime
    ) -> tuple[ContentRef, ContentUpload] | tuple[None, None]:
        if not content.record_count or (bucket := self._context.content_bucket) is None:
            return None, None
        offsets, until = content.offsets, lock_end(sealed_at, bucket.retain_days)
        key = names.content_key(self._partition, sequence, offsets[0], offsets[-1], secrets.token_hex(8))
        data, digest = content.blocks.packed()
        return (
            ContentRef(bucket.name, key, until, content.record_count, content.unpacked_size),
            ContentUpload(bucket.store, self._partition.topic, Attachment(key, data, until, digest)),
        )

    def _previous(self) -> Previous | None:
        if self._head is None:
            return None
        return Previous(self._head.sha256, self._head.manifest.sealed_at, self._head.manifest.retain_until)

    def _schemas(
        self, listing: _SchemaListing, retain_until: datetime
    ) -> tuple[tuple[SchemaRef, ...], list[Attachment]]:
        references: list[SchemaRef] = []
        attachments = []
        for prefix, source in sorted(listing.sources.items()):
            digest = key = None
            if source:
                digest = sha256(source).hexdigest()
                key = names.schema_key(retain_until, digest)
                if key not in self._context.stored_schemas and all(key != r.key for r in references):
                    attachments.append(Attachment(key, source, names.schema_retain_until(retain_until)))
            references.append(SchemaRef(prefix.hex(), digest, key))
        return tuple(references), attachments

    def _check_own_key(self, sealed_at: datetime) -> None:
        own = self._context.key.public
        if not self.trust.lists(own, sealed_at):
            raise ConfigError(
                f"The signing key {own.name}+{own.id.hex()} is not listed as valid now in "
                "archive.public_key_file, so nobody would accept what it signs.",
                fix="Add its public key there, or correct sealer.signing_key_file.",
            )


def _check_readable(signed: SignedManifest, partition: Partition) -> None:
    """A manifest that readers refuse would be locked in the archive as damage."""
    try:
        parse_manifest(signed.data)
    except FormatError as error:
        raise UnavailableError(
            f"The next manifest of {partition} was not written, as readers would refuse it: {error.problem}.",
            fix="Check this host's clock and Kafka's brokers.",
        ) from None


def _first_of_generation(chain: Manifests, manifest: Manifest) -> Manifest | None:
    _, slot = chain.first_where(
        lambda other: other.log.generation >= manifest.log.generation, manifest.sequence
    )
    signed = slot.winner(chain.before(slot.sequence)) if slot else None
    return signed.manifest if signed else None
