"""The parts that every long-running job is built from."""

import gc
import threading
from concurrent.futures import Future
from contextlib import suppress

import pytest
from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from sealtrail.base.backoff import Backoff, call_with_deadline
from sealtrail.base.partition import Partition
from sealtrail.errors import UnavailableError
from sealtrail.kafka.admin import Admin
from sealtrail.kafka.reader import Reader
from sealtrail.kafka.resume import resume_position
from sealtrail.service.daemons import supervise
from tests.support.broker_faults import delete_below, transact


@pytest.mark.parametrize(
    ("saved", "same_topic", "resume"),
    [
        (None, True, (10, None)),
        (10, True, (10, None)),
        (20, True, (20, None)),
        (9, True, (10, "loss")),
        (21, True, (10, "truncated")),
        (15, False, (10, "recreated")),
    ],
)
def test_where_to_resume_in_a_partition_that_has_offsets_10_to_19(saved, same_topic, resume):
    assert resume_position(saved, 10, 20, same_topic=same_topic) == resume


def test_pauses_double_up_to_the_longest_and_start_again_after_a_success():
    backoff = Backoff(1, 5)
    assert [backoff.next_pause() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next_pause() == 1


def test_a_call_with_a_deadline_answers_fails_or_is_left_behind():
    assert call_with_deadline(lambda: 7, 60) == 7
    with pytest.raises(ZeroDivisionError):
        call_with_deadline(lambda: 1 / 0, 60)
    released = threading.Event()
    with pytest.raises(TimeoutError):
        call_with_deadline(released.wait, 0.01)
    released.set()


@pytest.mark.parametrize("is_late", [False, True])
def test_a_call_that_failed_frees_its_client_without_a_collection(is_late):
    released, freed = threading.Event(), threading.Event()

    class Client:
        def fail(self):
            released.wait(60 * is_late)
            raise ZeroDivisionError

        def __del__(self):
            freed.set()

    gc.disable()
    try:
        with suppress(TimeoutError, ZeroDivisionError):
            call_with_deadline(Client().fail, 0.01 if is_late else 60)
        released.set()
        assert freed.wait(10)
    finally:
        gc.enable()


@pytest.mark.parametrize("failing", ["job", "tick"])
def test_one_failure_stops_every_supervised_job(failing):
    stop, stopped, named = threading.Event(), [], []

    def fail(where):
        if where == failing:
            raise ValueError(where)

    jobs = {"waits": lambda: stopped.append(stop.wait(60)), "other": lambda: fail("job")}
    with pytest.raises(ValueError, match=failing):
        supervise(jobs, stop, lambda: fail("tick"), named.append)
    assert (stopped, named) == ([True], ["other"] if failing == "job" else [])


@pytest.mark.partitions(1)
def test_a_range_is_read_exactly_or_not_at_all(deployment):
    kafka, partition = deployment.settings.kafka, Partition(deployment.topics.events, 0)
    deployment.produce(b"0", b"1", b"2")
    transact(deployment, aborted=[b"3"])  # its marker takes offset 4
    with Reader(kafka, group="g", committed_only=False) as reader:

        def read(start, end):
            with Admin(kafka).wrap_errors("reading"):
                found = reader.read_range({partition: start}, {partition: end})
                return [value for _, records in found for value in records.values]

        assert (read(1, 2), read(2, 5), read(2, 2), read(4, 5)) == ([b"1"], [b"2", b"3"], [], [])
        assert reader.first_records({partition: 1})[partition].value == b"1"
        assert reader.first_records({partition: 4}) == {}
        delete_below(deployment, 2)
        with pytest.raises(UnavailableError, match="failed while reading"):
            read(1, 3)


@pytest.mark.partitions(2)
def test_an_offset_that_is_refused_for_its_leader_epoch_is_asked_for_again(deployment, monkeypatch):
    deployment.produce(b"one", partition=0)
    list_offsets, refusals = AdminClient.list_offsets, [KafkaError.UNKNOWN_LEADER_EPOCH]

    def refusing_once(*arguments, **options):
        answers = dict(list_offsets(*arguments, **options))
        if refusals:
            answers[min(answers, key=lambda at: at.partition)] = refused = Future()
            refused.set_exception(KafkaException(KafkaError(refusals.pop())))
        return answers

    monkeypatch.setattr(AdminClient, "list_offsets", refusing_once)
    first, second = (Partition(deployment.topics.events, number) for number in range(2))
    assert Admin(deployment.settings.kafka).ends(iter([first, second])) == {first: 1, second: 0}


@pytest.mark.partitions(2)
def test_the_negative_offset_that_stands_for_a_silent_leader_is_no_answer(deployment, monkeypatch):
    list_offsets = AdminClient.list_offsets

    def with_a_silent_leader(*arguments, **options):
        answers = dict(list_offsets(*arguments, **options))
        answers[min(answers, key=lambda at: at.partition)].result().offset = OFFSET_INVALID
        return answers

    monkeypatch.setattr(AdminClient, "list_offsets", with_a_silent_leader)
    admin = Admin(deployment.settings.kafka)
    partitions = admin.partitions(deployment.topics.events)
    assert admin.ends_with_leader(partitions, lambda _: False) == {partitions[1]: 0}
    for ask in (admin.starts, admin.ends):
        with pytest.raises(UnavailableError, match="leader did not answer"), admin.wrap_errors("asking"):
            ask(partitions)
