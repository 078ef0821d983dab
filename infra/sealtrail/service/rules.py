"""Checks and tests a folder of Sigma rules, and hands out the rules that come with sealtrail."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import msgspec

from sealtrail.base.text import closest
from sealtrail.detect.rule_files import read_rule_files, shipped_files
from sealtrail.errors import ConfigError, ConflictError, FormatError
from sealtrail.privacy.factory import trial_redactor
from sealtrail.privacy.finders.secrets import private_keys, shaped_secrets, web_tokens
from sealtrail.rules.sigma.examples import matches
from sealtrail.rules.sigma.model import RuleSet
from sealtrail.settings.sections import Settings
from sealtrail.writer.prepare import prepare

try:
    from sealtrail.rules.sigma.load import Loaded, RuleStatus, load_rules
except ModuleNotFoundError as error:
    raise ConfigError(
        f"Sigma rules need the module {error.name}.",
        fix="Install sealtrail with its [sigma] extra: pip install '.[sigma]' in its checkout.",
    ) from None

__all__ = ["RuleStatus", "check_rules", "copy_shipped", "list_shipped", "run_examples"]

_MAX_LISTED = 20
_OPTIONAL = "-mapping"  # ends the name of a shipped file that is copied only if it is asked for


class ExampleResult(msgspec.Struct):
    file: str
    title: str
    example: str  # empty for a rule that has none
    passed: bool | None


class ShippedRule(msgspec.Struct):
    name: str
    title: str
    level: str
    tags: list[str]
    description: str


def check_rules(location: Path) -> list[RuleStatus]:
    """What the detectors would make of each rule. They run none of them if any is `refused`."""
    return _load(read_rule_files(location)).statuses


def run_examples(location: Path, settings: Settings) -> list[ExampleResult]:
    """The examples are first recorded, as by an agent that has these privacy settings and `full_prompts`."""
    record = partial(prepare, redactor=trial_redactor(settings), keep_content=True)
    loaded = _usable(read_rule_files(location), location)
    results = []
    for rule, examples in loaded.examples:
        for example in examples:
            try:
                passed = matches(example, loaded.rule_set, record) == example.should_match
            except FormatError as error:
                raise ConfigError(f"{rule}: Its example `{example.name}` is wrong: {error}.") from None
            results.append(ExampleResult(rule.file, rule.title, example.name, passed))
        if not examples and rule.state == "alerts":
            results.append(ExampleResult(rule.file, rule.title, "", None))
    return results


def list_shipped() -> list[ShippedRule]:
    listed = []
    for file, text in shipped_files().items():
        loaded, name = load_rules({file: text}), file.removesuffix(".yml")
        if rule := next((heading for heading in loaded.rule_set.headings if heading.alerts), None):
            listed.append(ShippedRule(name, rule.title, rule.level, list(rule.tags), rule.description))
        else:
            listed.append(ShippedRule(name, loaded.statuses[0].title, "", [], ""))
    return listed


def copy_shipped(folder: Path, names: Collection[str] = ()) -> list[Path]:
    """Copy these shipped files, or all the rules. It writes nothing if it would replace an edited one."""
    shipped = {file.removesuffix(".yml"): text for file, text in shipped_files().items()}
    wanted = [name.lower().removesuffix(".yml") for name in names]
    texts = {}
    for name in wanted or (name for name in shipped if not name.endswith(_OPTIONAL)):
        if name not in shipped:
            guess = f"Did you mean {meant}? " if (meant := closest(name, shipped)) else ""
            raise ConfigError(f"No shipped rule is called {name}.", fix=f"{guess}`rules list` names them.")
        texts[path := folder / f"{name}.yml"] = shipped[name]
        if path.exists() and path.read_text(encoding="utf-8-sig", errors="replace") != shipped[name]:
            raise ConflictError(f"{path} exists, and differs.", fix="Move it away, or name the other rules.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    return list(texts)


def compile_rules(files: Mapping[str, str], location: Path, warn: Callable[[str], None]) -> RuleSet:
    """Raises ConfigError, which names each rule that is refused. Warns of those that are skipped."""
    loaded = _usable(files, location)
    notes = [f"{one} is skipped. {one.reason}" for one in loaded.statuses if one.state == "skipped"]
    notes += [f"{one}: {warning}" for one in loaded.statuses for warning in one.warnings]
    for note in _first_few(notes):
        warn(note)
    return loaded.rule_set


def _usable(files: Mapping[str, str], location: Path) -> Loaded:
    loaded = _load(files)
    if refused := [f"{one}: {one.reason}" for one in loaded.statuses if one.state == "refused"]:
        raise ConfigError("\n  ".join([f"The rules in {location} are refused:", *_first_few(refused)]))
    return loaded


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return lines if more <= 0 else [*lines[:_MAX_LISTED], f"`sealtrail rules check` lists {more:,} more."]


def _load(files: Mapping[str, str]) -> Loaded:
    """Rule files are sealed as they are, so one that holds a key or token is refused."""
    loaded = load_rules(files)
    for name, text in loaded.rule_set.files.items():
        finders = (private_keys, shaped_secrets, web_tokens)
        if found := next((found for find in finders for found in find(text)), None):
            reason = "It holds a key or token, and rules are sealed for good. Match its shape with `re`."
            loaded.statuses.append(
                RuleStatus(name, text.count("\n", 0, found.start) + 1, "", "refused", reason)
            )
    return loaded
