"""Compiles the texts of Sigma files into a rule set, and says what became of every rule in them."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
from sigma.correlations import SigmaCorrelationRule
from sigma.exceptions import SigmaError
from sigma.filters import SigmaFilter
from sigma.processing.pipeline import ProcessingPipeline
from sigma.rule import SigmaRule

from sealtrail.base.text import closest, cut
from sealtrail.errors import ConfigError
from sealtrail.ocsf import bounded
from sealtrail.rules.sigma import conditions, correlations, suspect
from sealtrail.rules.sigma.advice import explained
from sealtrail.rules.sigma.correlations import Compiled
from sealtrail.rules.sigma.documents import Document, documents_in
from sealtrail.rules.sigma.examples import Extension, examples_of, extension_of
from sealtrail.rules.sigma.model import Correlation, Detection, Example, Heading, RuleSet, key_of
from sealtrail.settings.topics import ALL_RULES, SIGMA

PRODUCT = "sealtrail"
MAX_RULES = 5000
MAX_DESCRIPTION_CHARS = 1000
MAX_TAGS = 32
MAX_CORRELATIONS_BYTES = 400_000  # they travel with their hits, in one Kafka record

State = Literal["alerts", "feeds", "filter", "pipeline", "skipped", "refused"]


class RuleStatus(msgspec.Struct):
    """What became of one rule, or of a file that could not be read."""

    file: str
    line: int
    title: str
    state: State
    reason: str = ""  # why it was skipped or refused
    warnings: list[str] = []

    def __str__(self) -> str:
        return f'{self.file}:{self.line} "{self.title}"' if self.title else f"{self.file}:{self.line}"


class Loaded(NamedTuple):
    rule_set: RuleSet  # of the rules that compiled. Do not run it if any other was refused.
    statuses: list[RuleStatus]
    examples: list[tuple[RuleStatus, list[Example]]]


@dataclass(eq=False)
class _Entry:
    data: dict[str, Any]
    status: RuleStatus
    rule: Any = None  # pySigma's, as it was written
    compiled: Compiled | None = None
    examples: list[Example] = field(default_factory=list)
    generates: list[bool] = field(default_factory=list)  # for each correlation that names it

    @property
    def names(self) -> set[str]:
        name, uid = self.data.get("name"), self.data.get("id")
        return {str(one) for one in (name, uid, str(uid or "").lower()) if one}

    @property
    def product(self) -> Any:
        source = self.data.get("logsource")
        return source.get("product") if isinstance(source, dict) else PRODUCT  # pySigma will refuse it


def load_rules(files: Mapping[str, str]) -> Loaded:
    """`files` gives each file's text by its name."""
    entries: list[_Entry] = []
    unreadable = []
    for name, text in sorted(files.items()):
        try:
            documents = documents_in(name, text)
            entries += map(_entry, documents)
            if not documents:
                unreadable.append(RuleStatus(name, 1, "", "skipped", "It holds only comments."))
        except ConfigError as error:
            unreadable.append(RuleStatus(name, 1, "", "refused", str(error)))
    compiled = _Compiler(entries).run()
    used = {entry.status.file for entry in entries if entry.status.state != "skipped"}
    rule_set = RuleSet(
        {name: files[name] for name in sorted(used)},
        tuple(one for one in compiled if isinstance(one, Detection)),
        tuple(sorted((one for one in compiled if isinstance(one, Correlation)), key=lambda one: one.depth)),
    )
    if (
        len(compiled) > MAX_RULES
        or len(msgspec.msgpack.encode(rule_set.correlations)) > MAX_CORRELATIONS_BYTES
    ):
        limits = f"The limits are {MAX_RULES:,} rules, and {MAX_CORRELATIONS_BYTES:,} bytes of correlations."
        unreadable.append(RuleStatus(max(used), 1, "", "refused", f"There are too many rules. {limits}"))
    statuses = sorted([*unreadable, *(one.status for one in entries)], key=lambda one: (one.file, one.line))
    return Loaded(rule_set, statuses, [(one.status, one.examples) for one in entries if one.compiled])


def _entry(document: Document) -> _Entry:
    file, line, data = document
    state: State = "filter" if "filter" in data and "detection" not in data else "alerts"
    if "transformations" in data or "vars" in data:
        state = "pipeline"
    source = data.get("logsource")
    if isinstance(source, dict) and str(source.get("product")).strip().lower() == PRODUCT:
        source["product"] = PRODUCT
    title = data.get("name" if state == "pipeline" else "title")
    return _Entry(data, RuleStatus(file, line, cut(str(title or "").strip(), 256), state))


@contextmanager
def _refusing(entry: _Entry, state: State = "refused") -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        reason = str(error)
    except SigmaError as error:
        reason = explained(error)
    except Exception as error:  # pySigma raises whatever a value of the wrong type happens to cause
        reason = f"A value in it has the wrong form ({type(error).__name__}: {error})."
    else:
        return
    entry.status.state, entry.status.reason, entry.compiled = state, cut(reason, 600), None


class _Compiler:
    def __init__(self, entries: list[_Entry]) -> None:
        self._rules = [entry for entry in entries if entry.status.state == "alerts"]
        self._filters = [entry for entry in entries if entry.status.state == "filter"]
        self._named: dict[str, list[_Entry]] = defaultdict(list)
        for entry in self._rules:
            for name in entry.names:
                self._named[name].append(entry)
        self._pipelines: list[ProcessingPipeline] = []
        for entry in entries:
            if entry.status.state == "pipeline":
                with _refusing(entry):
                    self._pipelines.append(ProcessingPipeline.from_dict(copy.deepcopy(entry.data)))
        self._pipelines.sort(key=lambda pipeline: str(pipeline.priority).zfill(20))
        self._filtered: dict[_Entry, list[_Entry]] = defaultdict(list)

    def run(self) -> list[Compiled]:
        for entry in self._filters:
            with _refusing(entry):
                entry.rule = SigmaFilter.from_dict(copy.deepcopy(entry.data))
        for entry in self._rules:
            if "correlation" not in entry.data:
                # A rule that was written for another product is no mistake, even if it cannot be mapped.
                with _refusing(entry, "refused" if entry.product == PRODUCT else "skipped"):
                    self._detection(entry)
        for entry in self._rules:
            self._correlation(entry, ())
        for entry in self._filters:
            if entry.rule is not None:
                with _refusing(entry):
                    self._check_filter(entry)
        return self._finish()

    def _detection(self, entry: _Entry) -> None:
        product = entry.product
        guess = f" Did you mean `{PRODUCT}`?" if closest(str(product), [PRODUCT]) else ""
        if product == "ai_agent":
            guess = " `sealtrail rules copy DIR ai-agent-mapping` adds a mapping for it."
        foreign = ConfigError(
            f"Its logsource has {f'the product `{product}`' if product else 'no product'}.{guess}"
        )
        if product != PRODUCT and not self._pipelines:
            raise foreign
        if isinstance(detection := entry.data.get("detection"), dict) and "timeframe" in detection:
            raise ConfigError("`timeframe` is not supported.", fix="Write a correlation with a `timespan`.")
        entry.rule = SigmaRule.from_dict(copy.deepcopy(entry.data))
        rule = SigmaRule.from_dict(copy.deepcopy(entry.data))
        applied = []
        for one in self._filters:
            before = len(rule.detection.detections)
            if one.rule is not None and len(one.rule.apply_on_rule(rule).detection.detections) > before:
                applied.append(one)
        for pipeline in self._pipelines:
            pipeline.apply(rule)
        if rule.logsource.product != PRODUCT:
            raise foreign
        for one in applied:
            self._filtered[one].append(entry)
        try:
            condition = conditions.condition_of(rule)
        except ConfigError as error:
            blame = "".join(f" The filter {one.status} is a part of this rule." for one in applied)
            raise ConfigError(error.problem, fix=f"{error.fix}{blame}".strip()) from None
        if product == PRODUCT:
            entry.status.warnings += dict.fromkeys(suspect.about_detection(rule, condition))
        heading, extension = _heading(entry, rule)
        heading = msgspec.structs.replace(heading, key=key_of(heading.title, condition))
        entry.compiled, entry.examples = Detection(heading, condition), examples_of(heading.key, extension)

    def _correlation(self, entry: _Entry, within: tuple[_Entry, ...]) -> None:
        if "correlation" not in entry.data or entry.compiled or entry.status.state != "alerts":
            return
        with _refusing(entry):
            if entry in within:
                raise ConfigError("It names itself, directly or through another correlation.")
            if "detection" in entry.data:
                raise ConfigError("It has both a detection and a correlation.", fix="Put `---` between them.")
            data = copy.deepcopy(entry.data)
            sources = self._sources(data["correlation"], (*within, entry))
            if sources and all(one.status.state == "skipped" for one in sources):
                entry.status.state, entry.status.reason = "skipped", "The rules that it names are skipped."
                return
            correlations.check_keys(data["correlation"])
            entry.rule, rule = (SigmaCorrelationRule.from_dict(one) for one in (copy.deepcopy(data), data))
            if unusable := [one for one in sources if one.compiled is None]:
                raise ConfigError(f"It names {unusable[0].status}, which is {unusable[0].status.state}.")
            for one in (entry.rule, rule):
                one.referenced_rules = one.rules or []
                for reference, source in zip(one.referenced_rules, sources, strict=True):
                    reference.rule = source.rule
            for pipeline in self._pipelines:
                pipeline.apply(rule)
            if len(rule.group_by or ()) != len(entry.rule.group_by or ()):
                raise ConfigError("A pipeline maps a field of its `group-by` to several.", fix="Name one.")
            heading, extension = _heading(entry, rule)
            named = [(one.names, one.compiled) for one in sources if one.compiled]
            entry.compiled = made = correlations.correlation_of(rule, heading, named)
            entry.examples = examples_of(made.heading.key, extension)
            entry.status.warnings += suspect.about_correlation(made, [source for _, source in named])
            for source in sources:
                source.generates.append(rule.generate or data.get("generate") is True)

    def _sources(self, section: Any, within: tuple[_Entry, ...]) -> list[_Entry]:
        names = section.get("rules") if isinstance(section, dict) else None
        sources = []
        for name in map(str, [names] if isinstance(names, str) else names if isinstance(names, list) else []):
            if not (found := self._named.get(name) or self._named.get(name.lower())):
                raise ConfigError(f"No rule has the name or id `{name}`.{conditions.hint(name, self._named)}")
            if any(one.data != found[0].data for one in found):
                raise ConfigError(f"Both {found[0].status} and {found[-1].status} are called `{name}`.")
            self._correlation(found[0], within)
            sources.append(found[0])
        return sources

    def _check_filter(self, entry: _Entry) -> None:
        filtered, wanted = self._filtered[entry], entry.rule.filter.rules
        if not filtered and entry.product not in (PRODUCT, None):
            entry.status.state, entry.status.reason = "skipped", "It filters another product's rules."
            return
        for name in () if isinstance(wanted, str) else (str(one.reference) for one in wanted):
            named = self._named.get(name) or self._named.get(name.lower()) or []
            if not any(one in filtered or one.status.state == "refused" for one in named):
                raise ConfigError(
                    f"It cannot be applied to `{name}`.",
                    fix="Name a rule that has a detection, and whose logsource fits the filter's.",
                )

    def _finish(self) -> list[Compiled]:
        """A rule that correlations name raises no alerts of its own, unless one of them says `generate`."""
        alike: dict[str, list[_Entry]] = defaultdict(list)
        for entry in self._rules:
            if entry.compiled:
                alike[entry.compiled.heading.key].append(entry)
        finished: list[Compiled] = []
        for first, *copies in alike.values():
            generates = [flag for one in (first, *copies) for flag in one.generates]
            for one in copies:
                one.status.state, one.status.reason = "skipped", f"It is a copy of {first.status}."
                one.compiled = None
            if (compiled := first.compiled) is None:
                continue
            if generates and not any(generates):
                first.status.state = "feeds"
                if compiled.heading.stops_session:
                    first.status.warnings.append("It only feeds a correlation, so it stops no session.")
                heading = msgspec.structs.replace(compiled.heading, alerts=False)
                if isinstance(compiled, Detection):
                    compiled = compiled._replace(heading=heading)
                else:
                    compiled = msgspec.structs.replace(compiled, heading=heading)
            finished.append(compiled)
        return finished


def _heading(entry: _Entry, rule: SigmaRule | SigmaCorrelationRule) -> tuple[Heading, Extension]:
    title, extension = " ".join(rule.title.split()), extension_of(entry.data)
    if not title or title.lower() in (*ALL_RULES, SIGMA):
        raise ConfigError("Its title is empty, or the name of a built-in rule.", fix="Give it another.")
    heading = Heading(
        "",
        title,
        rule.level.name.lower() if rule.level else "medium",
        str(rule.id or ""),
        cut(" ".join((rule.description or "").split()), MAX_DESCRIPTION_CHARS),
        tuple(bounded(str(tag), 100) for tag in rule.tags[:MAX_TAGS]),
        extension.stop_session,
    )
    return heading, extension
