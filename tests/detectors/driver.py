"""Drives a rule with no Kafka, at times that the test chooses."""

import json

import msgspec

from sealtrail.policy.load import parse_policy
from sealtrail.rules.matches import MatchRule
from sealtrail.rules.pipeline.rule import PipelineRule
from sealtrail.rules.rejections.rates import RateAggregator
from sealtrail.rules.rejections.tallies import BUCKET_MS, CallCounter, JudgeNow
from tests.detectors.events import POLICY, records

START_MS = 1_800_000_000_000  # a multiple of five minutes


class Driver:
    def __init__(self, rule, policy=POLICY, partitions=1):
        self.rule = rule
        self.policy = parse_policy(policy)
        self.findings = []
        self.saved = {name: {} for name in (*range(partitions), "judge")}
        self._offsets = dict.fromkeys(self.saved, 0)
        self._tallies = []
        self._partitions = range(partitions)
        self.restart()

    def restart(self):
        self._stages = {number: self._stage(number) for number in self._partitions}
        self._stages["judge"] = RateAggregator(
            self.policy, "events", len(self._partitions), self.saved["judge"]
        )

    def resume(self, name, saved, offset):
        """As a process that takes over a partition, or the judge, from another."""
        self.saved[name], self._offsets[name] = saved, offset
        if name == "judge":
            self._tallies = [b""] * offset
        self.restart()

    def feed(self, *values, at=0, partition=0):
        self._stages[partition].feed(records(values, self._offsets[partition], START_MS + int(at * 1000)))
        self._offsets[partition] += len(values)
        self._commit(partition)
        return self

    def idle_until(self, at, partitions=None):
        for partition in partitions or self._partitions:
            self._stages[partition].idle_until(START_MS + at * 1000)
            self._commit(partition)
        return self

    def judge_now(self, at):
        self._tell_judge(msgspec.msgpack.encode(JudgeNow((START_MS + at * 1000) // BUCKET_MS)))
        return self

    def _stage(self, number):
        if self.rule == "rejections":
            return CallCounter(self.policy, number, self.saved[number])
        if self.rule == "pipeline":
            return PipelineRule(self.policy, "events", number, len(self._partitions), self.saved[number])
        return MatchRule(self.rule, self.policy, "events", number, self.saved[number])

    def _tell_judge(self, *messages):
        self._tallies += messages
        while (offset := self._offsets["judge"]) < len(self._tallies):
            self._stages["judge"].feed(records([self._tallies[offset]], offset, 0))
            back = self._stages["judge"].rewind()
            self._offsets["judge"] = offset + 1 if back is None else back
        self._commit("judge")

    def _commit(self, name):
        output = self._stages[name].drain()
        self.findings += [json.loads(finding.value) for finding in output.findings]
        for entry, value in output.state.items():
            if value is None:
                self.saved[name].pop(entry, None)
            else:
                self.saved[name][entry] = msgspec.msgpack.encode(value)
        if output.tallies:
            self._tell_judge(*output.tallies)
