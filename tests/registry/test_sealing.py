import json
from pathlib import Path

import pytest

from sealtrail.events.confluent import id_prefix
from sealtrail.kafka import registry as lookup
from sealtrail.kafka.registry import Registry
from sealtrail.kafka.registry_client import RegistryClient
from sealtrail.settings.sections import RegistrySettings
from tests.detect.events import call
from tests.evidence.archives import Sealing, run, verdict
from tests.simulation.bench import Bench
from tests.support.registry import LoopbackRegistry, definition


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for name in ("SETTLE_SECONDS", "RETRY_SECONDS", "_REST_FACTOR"):
        monkeypatch.setattr(lookup, name, 0)


def registry(server, wait_seconds=900):
    return Registry(RegistryClient(RegistrySettings(url=server.url)), "sim.events", wait_seconds)


def started(server, **options):
    bench = Bench()
    context = bench.context()
    context.registry = registry(server, **options)
    bench.run(sealer := bench.sealer(context))
    return bench, sealer


def listed(bench):
    return {ref.prefix: ref.key is not None for manifest in bench.manifests() for ref in manifest.schemas}


def test_sealing_waits_out_an_outage(server):
    bench, sealer = started(server)
    bench.produce(value := server.serializer()(call()))
    server.refuse = lambda path: 503
    bench.run(sealer)
    bench.run(sealer, seconds=3600)
    assert (bench.values(), "HTTP 503" in str(sealer.errors)) == ([], True)
    server.refuse = lambda path: None
    bench.run(sealer, seconds=20)
    assert (bench.values(), listed(bench), bench.notices) == ([value], {"0000000001": True}, [])


@pytest.mark.parametrize("why", ["overdue", "only copy"])
def test_records_are_sealed_without_their_schema_rather_than_lost(server, why):
    bench, sealer = started(server, wait_seconds=0 if why == "overdue" else 900)
    bench.produce(value := server.serializer()(call()))
    server.refuse = lambda path: 503
    bench.run(sealer)
    bench.run(sealer, seconds=20)
    if why == "only copy":
        bench.kafka.recreate()
    bench.run(sealer, seconds=3600)
    assert (bench.values(), listed(bench)) == ([value], {"0000000001": False})
    assert "registry_unavailable" in [notice.kind for notice in bench.notices]


def test_a_flood_of_made_up_ids_crowds_out_no_schema(server):
    bench, sealer = started(server)
    value = server.serializer()(call())
    bench.produce(*map(id_prefix, range(100, 3000)), value)
    bench.run(sealer, steps=200)
    bench.run(sealer, seconds=3600)
    assert (len(bench.values()), sealer.errors) == (2901, [])
    assert [prefix for prefix, stored in listed(bench).items() if stored] == ["0000000001"]
    assert len(listed(bench)) == 33
    assert any(manifest.more_unknown_schemas for manifest in bench.manifests())
    assert len(server.asked) < 100
    assert bench.verify().verdict == "intact"


def test_the_archive_alone_reads_each_id_as_its_own_manifest_lists_it(server, tmp_path):
    sealing = Sealing.in_folder(tmp_path)
    context = sealing._sealer._context
    context.registry = registry(server)
    first = call(event_id="first", arguments='{"path": "/etc"}')
    sealing.add(server.serializer()(first), first).next_hour()
    with LoopbackRegistry() as rebuilt:
        context.registry = registry(rebuilt)
        newer = definition()
        newer["fields"].append({"name": "team", "type": "string", "default": ""})
        second = rebuilt.serializer(newer)(call(event_id="second"), team="blue")
        sealing.add(second).next_hour()
    context.registry = None
    sealing.add(second).next_hour()

    printed = sealing.run("cat")
    rows = list(map(json.loads, printed.stdout.splitlines()))
    assert [(row["arguments"], row.get("team")) for row in rows] == [({"path": "/etc"}, None), (None, "blue")]
    assert "offset 3: it names no known schema" in printed.stderr
    assert sealing.run("export", "--out", tmp_path / "export").exit_code == 0
    assert verdict(tmp_path / "export", "--key", sealing.key_file) == (0, set())
    (events,) = (tmp_path / "export").glob("*.jsonl")
    assert [json.loads(line)["arguments"] for line in events.read_text().splitlines()] == [
        {"path": "/etc"},
        None,
    ]
    proof = tmp_path / "proof.json"
    assert sealing.run("prove", "--event", "second", "--out", proof).exit_code == 0
    assert run("verify", proof, "--key", sealing.key_file).exit_code == 0


def test_the_committed_sample_still_opens():
    sample = Path(__file__).parents[1] / "samples" / "registry"
    row = json.loads(run("cat", sample / "archive", "--key", sample / "sealer.pub").stdout)
    assert (row["event_id"], row["arguments"]) == ("sample", {"query": "tides"})
