"""Answers apart the two questions that one verdict covers."""

from typing import Literal, NamedTuple

from msgspec import Struct

from sealtrail.base.text import counted
from sealtrail.reader import Report
from sealtrail.reader.findings import Question
from sealtrail.verify.statement import Statement

Word = Literal["yes", "no", "unproven", "unchecked"]
_OTHER_RULES = "`sealtrail replay` judges the policy's other rules."


class Answer(Struct, frozen=True):
    question: str
    answer: Word
    text: str  # the answer in a sentence or two
    problems: int
    accepted: int


class Answers(NamedTuple):
    integrity: Answer
    conduct: Answer


def answers_of(report: Report, statement: Statement) -> Answers:
    asked = f"Is the {statement.subject} unchanged?"
    integrity = _answer(report, "integrity", asked, _unchanged(report, statement))
    otherwise = _kept(statement, is_whole=integrity.answer == "yes")
    return Answers(integrity, _answer(report, "conduct", "Did the agents keep the rules?", otherwise))


def _unchanged(report: Report, statement: Statement) -> tuple[Word, str]:
    if statement.pins or statement.anchors:
        return "yes", 'Yes, apart from what is listed under "Not checked".' if report.unchecked else "Yes."
    return "yes", "Yes, by the sealer's key alone: no pin was given, and no anchor required."


def _kept(statement: Statement, *, is_whole: bool) -> tuple[Word, str]:
    if statement.subject != "archive" and statement.policy_sha256 and is_whole:
        return (
            "unchecked",
            "No breach of the rules on approvals was found in it. More takes the whole archive.",
        )
    if statement.subject != "archive":
        return "unchecked", "Not checked. That takes the whole archive."
    if not statement.policy_sha256:
        return "unchecked", "Not checked. That takes --policy, together with --deep."
    if not statement.policy_requires:
        return "unchecked", f"Not checked. The policy requires no signature or approval. {_OTHER_RULES}"
    if not is_whole:
        return "unproven", "Not proven. No breach was found, but the archive is not known to be whole."
    return "yes", f"Those on {' and '.join(statement.policy_requires)}, yes. {_OTHER_RULES}"


def _answer(report: Report, question: Question, asked: str, otherwise: tuple[Word, str]) -> Answer:
    """`otherwise` is the answer if no problem bears on the question."""
    problems = [one for one in report.problems if one.question == question]
    accepted = sum(one.question == question for one in report.accepted)
    kinds = sorted({one.kind for one in problems})
    count = len(problems) + sum(report.unlisted[kind] for kind in kinds)
    word, text = otherwise
    if problems:
        word = "no" if any(one.level == "tampered" for one in problems) else "unproven"
        lead = "No" if word == "no" else "Not proven"
        text = f"{lead}: {counted(count, 'problem')} ({', '.join(kinds)})."
    if accepted:
        text += f" This leaves out {counted(accepted, 'accepted finding')}."
    return Answer(asked, word, text, count, accepted)
