"""Runs a rule set over events without Kafka, with state that is stored and restored as the detector's is."""

import json
import random
import textwrap

import msgspec

from sealtrail.events.codec import encode
from sealtrail.events.content import CONTENT_HEADER, split
from sealtrail.rules.processor import Source
from sealtrail.rules.sigma.correlator import MAX_WINDOWS_BYTES, Correlator
from sealtrail.rules.sigma.hits import JudgeNow
from sealtrail.rules.sigma.load import load_rules
from sealtrail.rules.sigma.matcher import Matcher

START_MS = 1_800_000_000_000


def detection(selection, condition="it", title="Rule", **more):
    """`selection` is the selection `it`, as YAML's flow style or as Python values."""
    selection = selection if isinstance(selection, str) else json.dumps(selection)
    others = "".join(f"{key}: {json.dumps(value)}\n" for key, value in more.items())
    source = "" if "logsource" in more else "logsource: {product: sealtrail}\n"
    return f"title: {title}\n{source}{others}detection:\n  it: {selection}\n  condition: {condition}\n"


def correlation(kind, rules, group_by=("session_id",), timespan="1m", title="Together", top=None, **more):
    section = {"type": kind, "rules": rules, "group-by": list(group_by), "timespan": timespan, **more}
    return json.dumps({"title": title, "correlation": section, **(top or {})}) + "\n"


def tool(name):
    return detection({"tool_name": name}, title=f"Tool {name}", name=name)


def text_of(*documents):
    return "---\n".join(map(textwrap.dedent, documents))


def rule_set(*documents):
    loaded = load_rules({"rules.yml": text_of(*documents)})
    assert not [one for one in loaded.statuses if one.state == "refused"], [s.reason for s in loaded.statuses]
    return loaded.rule_set


def event(tool_name="bash", **fields):
    usual = {"kind": "tool_call", "agent_id": "a", "session_id": "s", "timestamp": 0, "captured": "live"}
    if fields.get("kind", "tool_call") == "tool_call":
        usual |= {"tool_name": tool_name, "execution_status": "success"}
    return usual | {name: json.dumps(one) if isinstance(one, dict) else one for name, one in fields.items()}


class Stream:
    def __init__(self, rules, partitions=1, *, erasable=False, key=b"key", max_bytes=MAX_WINDOWS_BYTES):
        self.rules, self.key, self.max_bytes, self.erasable = rules, key, max_bytes, erasable
        self.sources = [
            Source("events", number, partitions, erasable=erasable) for number in range(partitions)
        ]
        self.state = {name: {} for name in (*range(partitions), "judge")}
        self.offsets = [0] * partitions
        self.hits, self.alerts, self.stops = [], [], []
        self.position = self.rereads = 0
        self.restart()

    def restart(self):
        self.matchers = [
            Matcher(self.rules, one, self.state[one.partition], self.key) for one in self.sources
        ]
        count = len(self.sources)
        source = Source("events", 0, 0, erasable_partition_count=count) if self.erasable else self.sources[0]
        self.correlator = Correlator(source, self.state["judge"], self.max_bytes)

    def record(self, fields, seconds=0, partition=0):
        offset = self.offsets[partition]
        self.offsets[partition] += 1
        fields = {"event_id": f"e{partition}.{offset}", **fields}
        value, header = split(fields) if self.erasable else (encode(fields), None)
        headers = ((CONTENT_HEADER, header),) if header else ()
        return offset, START_MS + round(seconds * 1000), value, headers, value

    def feed(self, fields, seconds=0, partition=0):
        self.matchers[partition].feed([self.record(fields, seconds, partition)])
        return self

    def idle(self, seconds):
        for matcher in self.matchers:
            matcher.idle_until(START_MS + round(seconds * 1000))
        return self.commit()

    def commit(self):
        for number, matcher in enumerate(self.matchers):
            self._store(number, matcher.drain())
        while True:
            for offset in range(self.position, len(self.hits)):
                self.correlator.take(offset, self.hits[offset])
            self.position = len(self.hits)
            if (again := self.correlator.rewind()) is None:
                break
            self.position, self.rereads = again, self.rereads + 1
        self._store("judge", self.correlator.drain())
        return self

    def finish(self):
        """As `detect --once` ends. Returns the alerts that opened episodes."""
        self.commit()
        self.hits.append(msgspec.msgpack.encode(JudgeNow(2 * START_MS)))
        for matcher in self.matchers:
            matcher.report_counts()
        return self.commit().created

    @property
    def created(self):
        return [alert for alert in self.alerts if alert["activity_name"] == "Create"]

    @property
    def latest(self):
        return {alert["finding_info"]["uid"]: alert for alert in self.alerts}

    def feed_shuffled(self, timed, seed):
        """`timed` has (seconds, partition, fields). Partitions arrive in any order, with crashes between."""
        chance = random.Random(seed)
        queues = [[one for one in timed if one[1] == n][::-1] for n in range(len(self.sources))]
        while busy := [queue for queue in queues if queue]:
            queue = chance.choice(busy)
            for _ in range(min(len(queue), chance.choice((1, 3, 60)))):
                seconds, partition, fields = queue.pop()
                self.feed(fields, seconds, partition)
            if chance.random() < 0.6:
                self.commit()
                if chance.random() < 0.3:
                    self.restart()
        return self

    def _store(self, name, output):
        self.alerts += (json.loads(alert.encode()) for alert in output.alerts)
        self.hits += output.tallies
        self.stops += output.stops
        for entry, value in output.state.items():
            if value is None:
                self.state[name].pop(entry, None)
            else:
                self.state[name][entry] = msgspec.msgpack.encode(value)


def fires(rules, *events):
    stream = Stream(rules)
    for seconds, one in enumerate(events):
        stream.feed(one, seconds)
    return bool(stream.finish())


def titles(alerts):
    return sorted(alert["finding_info"]["analytic"]["name"] for alert in alerts)


def event_ids(alert):
    return [evidence["data"]["event_id"] for evidence in alert["evidences"]]
