"""A role's screen: which texts are checked, with what, and what a finding leads to."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Stage = Literal["input", "results", "answers", "code"]
Action = Literal["off", "flag", "block"]
_Text = Annotated[str, Meta(min_length=1, max_length=256)]

FLAG_CHOICE = "screen_flag"  # of the `decision` event that records a flag
FLAGGED_ATTRIBUTE = "sealtrail.after_flag"  # of each later call in that session


class Screen(Struct, frozen=True):
    input: Action = "flag"
    results: Action = "flag"
    answers: Action = "flag"
    code: Action = "off"
    model: str = "protectai/deberta-v3-base-prompt-injection-v2"  # empty for none
    labels: tuple[_Text, ...] = ("INJECTION", "JAILBREAK", "MALICIOUS", "LABEL_1")
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.9
    max_chars: Annotated[int, Meta(ge=1, le=10_000_000)] = 50_000
    mask_personal: bool = False
    python_tools: tuple[_Text, ...] = ("*python*", "*Python*", "run_code", "execute_code", "code_interpreter")
    # These fire on every assert, every use of `random` and every subprocess.
    ignore_rules: tuple[Annotated[str, Meta(pattern=r"\AS\d{1,3}\Z")], ...] = ("S101", "S311", "S603", "S607")

    def action(self, stage: Stage) -> Action:
        action: Action = getattr(self, stage)
        return action
