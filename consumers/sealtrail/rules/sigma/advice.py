"""Adds to pySigma's errors what the rule's author can do about them."""

import re

import re2
import sigma.policy
from sigma.policy.regex_engine import RE2RegexEngine, RegexPattern

from sealtrail.rules.sigma.index import pattern_options

# The first that is found in the error applies.
_FIXES = {
    r"invalid escape sequence: \\+[uU]": r"RE2 writes a character's number as \x{200b}.",
    r"invalid repetition size": "RE2 repeats at most 1,000 times.",
    r"invalid (perl operator|escape sequence: \\+\d)": "RE2 has no lookahead, lookbehind or back reference.",
    r"^Regular expression": "Patterns are in RE2's syntax.",
    r"identifier must be an UUID": "Make one with `uuidgen`, and put a label of your own under `name`.",
    r"valid Sigma rule level": "Use informational, low, medium, high or critical.",
    r"valid Sigma rule status": "Use stable, test, experimental, deprecated or unsupported.",
    r"tag must start with namespace": "Write it like `attack.exfiltration`.",
    r"Unknown modifier 'utf16le'": "Write `wide`, which means the same.",
    r"Unknown modifier": "Modifiers are in lower case, such as contains, startswith, all, re and gt.",
    r"(Than|ThanEqual)Modifier incompatible": "Write the number in plain digits, without quotes.",
    r"Modifier incompatible|type: <class 'datetime": "If the value is meant as text, put it in quotes.",
    r"type: <class 'dict'>": "Name an inner field with a dot, as in `arguments.path: x`.",
    r"^Expected ": "A condition has brackets, `and`, `or`, `not`, `1 of` and `all of`, in lower case.",
    r"^Timespan": "Write a whole number and s, m, h or d, such as 5m.",
    r"without field reference": "Name it in the condition, as in `condition: {field: tool_name, gte: 5}`.",
    r"exactly one condition item": "Give one of gt, gte and eq.",
}


def explained(error: Exception) -> str:
    problem = re.sub(r"is invalid: b(['\"])(.*)\1", r"is invalid: \2", str(error)).rstrip(".")
    fix = next((fix for sign, fix in _FIXES.items() if re.search(sign, problem)), "")
    return f"{problem}. {fix}".rstrip()


class _QuietEngine(RE2RegexEngine):
    def compile(self, pattern: str, flags: int = 0) -> RegexPattern:
        re2.compile(pattern, pattern_options())  # raises first, and writes no log line of its own
        return super().compile(pattern, flags)


# pySigma's own engine lets RE2 log each wrong pattern on stderr.
sigma.policy.default_policy = sigma.policy.SigmaPolicy(regex_engine=_QuietEngine())
