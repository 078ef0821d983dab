"""Notes the version and the locks of each object that an export draws on."""

import logging
from collections.abc import Iterator

from sealtrail.archive.locks import Locks
from sealtrail.archive.s3 import S3Store
from sealtrail.archive.store import Version
from sealtrail.errors import UnavailableError
from sealtrail.evidence.export.layout import Source
from sealtrail.evidence.steps import StoredSchemas
from sealtrail.reader.archive import Archive, ChainEntry

log = logging.getLogger(__name__)


class Sources:
    def __init__(self, archive: Archive, schemas: StoredSchemas) -> None:
        self._archive, self._schemas = archive, schemas
        self._locks = Locks(archive.store) if isinstance(archive.store, S3Store) else None
        self._may_read_holds = True
        self._schemas_done: set[str] = set()

    def of(self, sealed: ChainEntry, segment_version: Version | None) -> Iterator[Source]:
        manifest, digest = sealed.manifest, sealed.signed.sha256
        copies = self._archive.chain(manifest.partition).slot(manifest.sequence).candidates
        yield self._describe(
            manifest.key, digest, next((c.version for c in copies if c.identity == digest), None)
        )
        if manifest.segment:
            yield self._describe(manifest.segment.key, manifest.segment.sha256, segment_version)
        for schema in manifest.schemas:
            if schema.key and schema.sha256 and schema.key not in self._schemas_done:
                self._schemas_done.add(schema.key)
                yield self._describe(schema.key, schema.sha256, self._schemas.versions[schema.key])

    def _describe(self, key: str, sha256: str, version: Version | None) -> Source:
        if self._locks is None or version is None:
            return Source(key, sha256, None, None, None)
        held = None
        try:
            held = self._locks.is_held(key, version) if self._may_read_holds else None
        except UnavailableError as error:
            self._may_read_holds = False
            log.warning("The export leaves the objects' legal-hold flags null. %s", error)
        return Source(key, sha256, version.id, self._locks.locked_until(key, version), held)
