"""Finds the copies that an excision cannot reach, as far as the deployment knows of them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from sealtrail.base.times import Span, format_ms, from_ms
from sealtrail.evidence.export.layout import Selection
from sealtrail.excising.receipt import MAX_LISTED, Export, KafkaCopy, OutOfReach
from sealtrail.kafka.admin import Admin
from sealtrail.officers.acts import RecordedAct
from sealtrail.people.unsealed import unsealed_acts
from sealtrail.reader import Archive, read_events
from sealtrail.settings.sections import KafkaSettings
from sealtrail.settings.topics import Topics

MAX_NAME_CHARS = 200


def control_events(archive: Archive, kafka: KafkaSettings, span: Span, word: str) -> Iterator[RecordedAct]:
    """The acts that hold this word: the span's sealed ones, and all that are not sealed yet."""
    archive = archive.with_new_report()
    for found in read_events(
        archive, "control", span, on_undecodable=lambda _: None, containing=[word.encode()]
    ):
        yield found.act
    yield from unsealed_acts(archive, kafka, word)


def out_of_reach(archive: Archive, kafka: KafkaSettings, times_ms: Collection[int]) -> OutOfReach:
    """`times_ms` are broker times, between which all the excised records lie."""
    first_ms, last_ms = min(times_ms), max(times_ms)
    admin, topic = Admin(kafka), Topics(kafka.topic_prefix).erasable_events
    with admin.wrap_errors(f"asking how long {topic} keeps its records"):
        configs = admin.configs([topic])
    reach = OutOfReach([_kafka_copy(name, config, last_ms) for name, config in configs.items()])
    acts = control_events(archive, kafka, Span(from_ms(first_ms)), "export")
    _add_exports(reach, acts, first_ms, last_ms)
    return reach


def _kafka_copy(topic: str, config: Mapping[str, str | None], last_ms: int) -> KafkaCopy:
    """Kafka fills a file of records for `segment.ms`, and deletes it once its newest is old enough."""
    retention_ms = int(config.get("retention.ms") or -1)
    if retention_ms < 0 or "delete" not in (config.get("cleanup.policy") or ""):
        return KafkaCopy(topic, None, None)
    return KafkaCopy(
        topic, retention_ms, format_ms(last_ms + int(config.get("segment.ms") or 0) + retention_ms)
    )


def _add_exports(reach: OutOfReach, acts: Iterable[RecordedAct], first_ms: int, last_ms: int) -> None:
    """Lists each export whose range meets the records' times. It does not look at whose events it took."""
    by_pin: dict[str, Export] = {}
    for act, time_ms, _ in acts:
        with suppress(msgspec.MsgspecError, LookupError, TypeError):  # not written by `export` or `share`
            details = msgspec.json.decode(act["details"])
            if act["action"] == "export_shared" and details["pin"] in by_pin:
                by_pin[details["pin"]].shared_to.append(str(details["to"])[:MAX_NAME_CHARS])
            elif (
                act["action"] == "exported"
                and time_ms >= first_ms
                and _span_of(details).meets(first_ms, last_ms)
            ):
                reach.export_count += 1
                if len(reach.exports) < MAX_LISTED:
                    export = Export(act["event_id"], act["agent_id"][:MAX_NAME_CHARS], format_ms(time_ms))
                    reach.exports.append(export)
                    by_pin[details["pin"]] = export


def _span_of(details: Mapping[str, object]) -> Span:
    return msgspec.convert({name: details.get(name) for name in ("since", "until")}, Selection).span
