"""The overview, searches and sessions, answered by a long-lived `Explorer`.

The front end records these readings, since it asks again and again while a page is open.
"""

from dataclasses import replace
from typing import Generic, TypeVar

from msgspec import Struct

from sealtrail.base.times import NS_PER_SECOND, Span, from_ns, now_ms, to_ms_ceiling
from sealtrail.errors import NotFoundError
from sealtrail.query.explore import activity, search, steps
from sealtrail.query.explore.activity import Activity
from sealtrail.query.explore.activity import Names as Names
from sealtrail.query.explore.search import Criteria as Criteria
from sealtrail.query.explore.search import Only as Only
from sealtrail.query.explore.search import SessionRow as SessionRow
from sealtrail.query.explore.steps import Run
from sealtrail.query.explore.steps import Step as Step
from sealtrail.query.explore.steps import StepDetail as StepDetail
from sealtrail.query.explore.summaries import Question
from sealtrail.service.archive import open_archive
from sealtrail.service.deployment import Deployment
from sealtrail.service.evidence import prove_event
from sealtrail.service.explorer import Basis, Explorer
from sealtrail.service.people import select_person

T = TypeVar("T")


class Overview(Struct):
    activity: Activity
    basis: Basis


class Results(Struct, Generic[T]):
    items: list[T]
    next: str | None
    searched_back_to_ms: int | None  # set if time ran out before the page was full; `next` goes on
    not_searched: int  # events whose content is gone, in a search for a text or a person
    basis: Basis


class SessionSteps(Struct):
    runs: list[Run]
    is_cut: bool  # whether there are more or deeper hand-offs than are followed
    version: str
    steps: list[Step] | None  # None if `version` is the one that was known
    next: str | None
    basis: Basis


def read_overview(explorer: Explorer, span: Span) -> Overview:
    now = now_ms()
    return Overview(*explorer.answer(lambda asking: activity.read_activity(asking, *_in_ms(span), now)))


def read_names(explorer: Explorer) -> Names:
    return explorer.answer(activity.read_names)[0]


def narrowed(deployment: Deployment, wanted: Criteria, span: Span, person: str) -> Criteria:
    """`person` is an identifier as somebody typed it, or empty."""
    since_ms, until_ms = _in_ms(span)
    found = select_person(deployment, [person]) if person else None
    return replace(wanted, person=found, since_ms=since_ms, until_ms=until_ms)


def find_sessions(
    explorer: Explorer, wanted: Criteria, cursor: str | None, limit: int
) -> Results[SessionRow]:
    return _results(*explorer.answer(lambda asking: search.find_sessions(asking, wanted, cursor, limit)))


def find_events(explorer: Explorer, wanted: Criteria, cursor: str | None, limit: int) -> Results[Step]:
    return _results(*explorer.answer(lambda asking: search.find_events(asking, wanted, cursor, limit)))


def read_session(
    explorer: Explorer,
    session_id: str,
    agent_id: str,
    span: Span,
    page: range,
    *,
    hand_offs: bool = True,
    known_version: str | None = None,
) -> SessionSteps:
    """With no `session_id`, it gives the agent's events that have no session."""

    def read(asking: Question) -> tuple[steps.Tree, list[Step] | None]:
        tree = steps.find_tree(asking, session_id, agent_id, hand_offs=hand_offs)
        if tree.version == known_version:
            return tree, None
        return tree, steps.steps_of(asking, tree, span, page.start, len(page) + 1)

    (tree, found), basis = explorer.answer(read)
    following = str(page.stop) if found and len(found) > len(page) else None
    return SessionSteps(tree.runs, tree.is_cut, tree.version, found and found[: len(page)], following, basis)


def read_step(explorer: Explorer, session_id: str, agent_id: str, event_id: str) -> StepDetail:
    return explorer.answer(lambda asking: steps.read_detail(asking, session_id, agent_id, event_id))[0]


def prove_record(deployment: Deployment, record_hash: str, received_ns: int) -> str:
    """The time at which Kafka received the record says which segment to read."""
    span = Span(from_ns(received_ns), from_ns(received_ns + NS_PER_SECOND))
    if proof := prove_event(deployment, open_archive(deployment), record_hash, "events", span):
        return proof
    raise NotFoundError(
        "The archive has no sound record with that hash at that time.", fix="Run a verification."
    )


def _results(found: search.Found[T], basis: Basis) -> Results[T]:
    return Results(found.items, found.next, found.searched_back_to_ms, found.without_content, basis)


def _in_ms(span: Span) -> tuple[int | None, int | None]:
    since, until = (None if end is None else to_ms_ceiling(end) for end in (span.since, span.until))
    return since, until
