import gzip
import json
import os
import shutil
from collections import Counter

import pytest

from sealtrail.base.times import parse_ns
from sealtrail.gateway.tokens import editing
from sealtrail.privacy.rotation import retire, rotate
from tests.support import wait_until
from tests.support.otlp import logs, spans, tool_span
from tests.support.recording import dead_broker, events_in


def line(**fields):
    return json.dumps({"agent_id": "a", "tool_name": "t", "execution_status": "success", **fields}) + "\n"


@pytest.mark.long
def test_the_shared_calls_arrive_once_each_and_intact(deployment, shared_data):
    source = shared_data / "tool-calls.jsonl"
    result = deployment.run("ingest", source)
    assert (result.returncode, result.stderr) == (0, "")
    assert "6028 recorded, 0 refused" in result.stdout

    rows = [json.loads(text) for text in source.read_bytes().splitlines()]
    for row in rows:
        row.update(timestamp=parse_ns(row["timestamp"]), attributes={"source": row.pop("source")})
    events = events_in(deployment)
    assert len(events) == 6028
    assert len({(event["stream_id"], event["stream_seq"]) for event in events}) == 6028
    calls = [event for event in events if event["kind"] == "tool_call"]
    assert len({call["event_id"] for call in calls}) == 6028
    assert {call["captured"] for call in calls} == {"imported"}
    for call in calls:
        call.update(arguments=json.loads(call["arguments"]), attributes=json.loads(call["attributes"]))

    def counted(items, names):
        return Counter(json.dumps([item[name] for name in names]) for item in items)

    never_sensitive = rows[0].keys() - {"arguments", "result_summary"}
    assert counted(calls, never_sensitive) == counted(rows, never_sensitive)
    assert (counted(calls, rows[0]) & counted(rows, rows[0])).total() > 3000  # the rest are redacted


def test_refused_lines_are_named_and_can_be_sent_alone_once_mended(deployment, tmp_path):
    lines = ["\ufeff" + line(), "\n", '{"private\n', line(), line(execution_status="private"), " \n"]
    log = tmp_path / "calls.jsonl"
    log.write_text("".join(lines), newline="\r\n")
    result = deployment.run("ingest", log)
    assert result.returncode == 1
    assert f"{log}: line 3 refused: it is not valid JSON" in result.stderr
    assert f"{log}: line 5 refused: `execution_status` must be one of" in result.stderr
    assert "private" not in result.stderr
    assert "2 recorded, 2 refused" in result.stdout

    lines[2] = lines[4] = line(tool_name="mended")
    log.write_text("".join(lines))
    assert deployment.run("ingest", log, "--lines", "3,5").returncode == 0
    calls = events_in(deployment, "tool_call")
    assert [call["tool_name"] for call in calls] == ["t", "t", "mended", "mended"]
    assert len({call["event_id"] for call in calls}) == 4  # identical lines are distinct calls


def test_nothing_is_sent_if_a_file_the_topic_or_the_broker_is_missing(deployment, tmp_path):
    log = tmp_path / "calls.jsonl"
    log.write_text(line())
    no_file = deployment.run("ingest", log, "absent.jsonl")
    assert no_file.returncode == 2
    assert "absent.jsonl" in no_file.stderr

    prefix = f"{deployment.topics.prefix}-absent"
    no_topic = deployment.run("ingest", log, env={"SEALTRAIL_KAFKA_TOPIC_PREFIX": prefix})
    assert f"has no topic {prefix}.events" in no_topic.stderr
    with dead_broker() as variables:
        no_broker = deployment.run("ingest", log, env=variables)
    assert "Check that the broker is up" in no_broker.stderr
    for result in (no_topic, no_broker):
        assert result.returncode == 4
        assert "Nothing was sent." in result.stderr
    assert events_in(deployment) == []


def test_a_failure_part_way_says_which_lines_are_left(deployment, tmp_path):
    pipe, later = tmp_path / "pipe", tmp_path / "later.jsonl"
    os.mkfifo(pipe)
    later.write_text(line())
    ingest = deployment.start("ingest", pipe, later, env={"SEALTRAIL_KAFKA_TIMEOUT_SECONDS": 4})
    with pipe.open("w") as feed:
        feed.write(line() * 3)
        feed.flush()
        wait_until(lambda: len(deployment.consume()) == 3)
        topic = deployment.topics.events
        deployment.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in deployment.admin.list_topics(timeout=60).topics)
        feed.write(line() * 2)
    assert ingest.wait(120) == 4
    assert ingest.output() == f"{pipe}: 3 recorded, 0 refused\n{later}: 0 recorded, 0 refused\n"
    assert "perhaps stored: lines 4-5\n" in ingest.log()
    assert f"sealtrail ingest {pipe} --lines 4-5\n" in ingest.log()
    assert f"sealtrail ingest {later} --lines 1-\n" in ingest.log()


def test_a_file_of_nothing_but_refused_lines_is_given_up(deployment):
    result = deployment.run("ingest", "-", input=gzip.compress(b"{}\n" * 3_000_000))
    assert (result.returncode, result.stdout) == (1, b"-: 0 recorded, 10001 refused\n")
    assert b"nothing further was read; check the file, or go on with --lines 10001-" in result.stderr


def test_an_array_gzip_standard_input_and_otlp(deployment, tmp_path):
    cut = tmp_path / "cut.jsonl.gz"
    cut.write_bytes(gzip.compress(line(tool_name="before the cut").encode())[:-8])
    piped = json.dumps(logs("one", "two"), indent=2) + "\n" + json.dumps(spans(tool_span()))
    (array := tmp_path / "array.json").write_text(f"[\n{line().strip()},\n{line()}]")
    result = deployment.run("ingest", array, cut, "-", input=gzip.compress(piped.encode()))
    assert result.returncode == 1
    assert f"{cut}: line 2 refused: the gzip data is damaged" in result.stderr.decode()
    assert result.stderr.decode().count(f"{array}: ") == 1
    assert result.stdout.decode().splitlines() == [
        f"{array}: 0 recorded, 1 refused",
        f"{cut}: 1 recorded, 1 refused",
        "-: 3 recorded, 0 refused",
    ]
    arrived = [event.get("tool_name") or event["message"] for event in events_in(deployment)]
    assert sorted(arrived) == ["before the cut", "one", "search", "two"]


def test_ingest_and_gateway_do_not_start_without_the_name_model(deployment, tmp_path):
    with editing(deployment.folder / "gateway-tokens.json"):
        pass
    (empty := tmp_path / "model").mkdir()
    env = {"SEALTRAIL_PRIVACY_FIND_NAMES": "true", "SEALTRAIL_PRIVACY_NAMES_MODEL": empty}
    for command in (("ingest", "-"), ("gateway", "--port", 0)):
        result = deployment.run(*command, input=line(result_summary="Ann Lee called."), env=env)
        assert (result.returncode, result.stdout) == (2, "")
        assert "model" in result.stderr
    assert events_in(deployment) == []


def test_ingest_takes_an_old_privacy_key_until_it_is_retired(deployment, tmp_path):
    privacy = deployment.settings.privacy
    env = {"SEALTRAIL_PRIVACY_KEY_FILE": shutil.copy(privacy.key_file, privacy.key_file.with_name("old.key"))}
    rotate(privacy, print)
    assert deployment.run("ingest", "-", input=line(), env=env).returncode == 0

    retire(privacy, print, print)
    refused = deployment.run("ingest", "-", input=line(result_summary="ann@example.com"), env=env)
    assert (refused.returncode, "retired" in refused.stderr) == (2, True)
    assert len(events_in(deployment)) == 1
    assert deployment.run("ingest", "-", input=line()).returncode == 0
