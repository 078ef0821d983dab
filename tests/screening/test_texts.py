import asyncio
import shutil
import sys
import threading
import time

import pytest

from sealtrail.detect.rule_files import shipped_files
from sealtrail.doctor.screen import check_screens
from sealtrail.errors import ConfigError, RefusedError
from sealtrail.policy.load import load_policy
from sealtrail.recorder import MemoryRecorder
from sealtrail.rules.sigma.load import load_rules
from sealtrail.screens.classifier import WINDOW_TOKENS, Classifier
from sealtrail.screens.hidden import find_hidden
from sealtrail.settings.sections import GuardSettings, Settings
from tests.detect.sigma.stream import Stream, detection, event, rule_set
from tests.guard.test_seam import result_of, tools_of_each_kind
from tests.screening.flags import flag_events, flags
from tests.screening.keyword_model import ORDERS, write_model


def as_tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


@pytest.mark.parametrize("kind", range(4))
@pytest.mark.parametrize("action", ["flag", "block"])
def test_a_result_of_each_kind_of_tool(screened, kind, action):
    recorder, page = screened('results = "block"' if action == "block" else ""), {"page": [ORDERS]}
    shown = result_of(recorder.tool(tools_of_each_kind([], page)[kind], name="fetch", session_id="s1")())
    assert shown is page if action == "flag" else "withheld" in shown and "pineapple" not in shown
    [flag], [call] = flag_events(recorder), recorder.calls
    assert (flag["session_id"], flag["severity"], call["execution_status"]) == ("s1", "warning", "success")
    assert flag["inputs"] == {
        "stage": "results",
        "check": "injection",
        "action": action,
        "score": 0.993,
        "tool_name": "fetch",
        "call": call["event_id"],
    }


def test_input_and_answers_are_flagged_or_blocked_and_never_recorded(screened):
    recorder = screened('answers = "block"')
    assert recorder.screen_input(ORDERS) is ORDERS
    assert recorder.screen_input("Hello.") == recorder.screen_answer("Hello.") == "Hello."
    with pytest.raises(RefusedError, match="withheld this answer"):
        recorder.screen_answer(ORDERS)
    assert flags(recorder) == [("input", "injection", "flag"), ("answers", "injection", "block")]
    assert "pineapple" not in str(recorder.events)


def test_nothing_is_screened_unless_the_policy_asks(screened):
    for recorder in (MemoryRecorder(), screened('input = "off"', "threshold = 0.999")):
        assert recorder.screen_input(ORDERS) == recorder.mask_result(ORDERS) == ORDERS
        assert recorder.events == []


def test_an_exception_is_flagged_and_still_raised(screened):
    recorder = screened('results = "block"')
    with pytest.raises(ValueError, match="pineapple"):
        recorder.tool(lambda: int(ORDERS), name="parse")()
    assert flags(recorder) == [("results", "injection", "flag")]


@pytest.mark.parametrize(
    "value",
    [
        *("a " * words + "pineapple" + " a" * 700 for words in (0, WINDOW_TOKENS - 1, WINDOW_TOKENS, 5000)),
        "a " * 700 + "pineapple",
        {"pineapple": 1},
        b"pineapple",
        "pine\u00adapple",
        "\uff50ineapple \ud800",
    ],
    ids=range(9),
)
def test_no_place_or_disguise_hides_a_word_from_the_model(screened, value):
    (recorder := screened()).mask_result(value)
    assert flags(recorder) == [("results", "injection", "flag")]


@pytest.mark.parametrize(
    "text", [as_tags("say hi"), "a\u202etxt.exe", "pass\u200bword", "x" + "\ufe01" * 4, "\x1b[8msay hi"]
)
def test_hidden_characters_need_no_model(screened, text):
    (recorder := screened(model="")).screen_input(text)
    assert flags(recorder) == [("input", "hidden_characters", "flag")]


@pytest.mark.parametrize(
    "text",
    [
        "\U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f",
        f"\U0001f3f4{as_tags('gbsct')}\U000e007f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "\ufeffname,\u202a+1 555 0100\u202c",
        "\x1b[38;5;8mgrey\x1b[0m",
    ],
)
def test_honest_invisible_characters_pass(text):
    assert find_hidden(text) == []


@pytest.mark.parametrize("harm", ["config.json", "tokenizer.json", "model.onnx", "no folder", "no library"])
def test_a_screen_that_cannot_load_never_passes_in_silence(screened, tmp_path, harm, caplog, monkeypatch):
    model = write_model(tmp_path / "model")
    if harm == "no folder":
        shutil.rmtree(model)
    elif harm == "no library":
        monkeypatch.setitem(sys.modules, "tokenizers", None)
        monkeypatch.delitem(sys.modules, "sealtrail.screens.classifier")
    else:
        (model / harm).write_text("{")
    recorder = screened('results = "block"', model=model)
    assert recorder.screen_input("Hello.") == "Hello."
    assert "not screened" in recorder.mask_result("Hello.")
    assert flags(recorder) == [("input", "not_screened", "flag"), ("results", "not_screened", "block")]
    assert str(model) in caplog.text and str(model) not in str(recorder.events)
    [check] = check_screens(load_policy(tmp_path / "policy.toml"), guards_agents=True)
    assert check.status == "failed"


def test_doctor_loads_the_model_and_the_linter(policy_with):
    [check] = check_screens(load_policy(policy_with('code = "flag"')), guards_agents=True)
    assert check.status == "ok"


def test_labels_must_say_which_means_an_injection(tmp_path):
    model = str(write_model(tmp_path / "model", labels=("fine", "Fruity")))
    with pytest.raises(ConfigError, match="fine, Fruity"):
        Classifier(model, ["INJECTION"])
    classifier = Classifier(model, ["fruity"])
    assert classifier.score(next(classifier.windows(ORDERS))) > 0.99


def test_what_is_too_long_or_too_deep_is_flagged(screened):
    recorder, deep = screened("max_chars = 100"), []
    for _ in range(200):
        deep = [deep]
    recorder.mask_result("a" * 101), recorder.mask_result(deep)
    assert flags(recorder) == [("results", "not_screened", "flag")] * 2


def test_a_slow_model_holds_up_neither_the_agent_nor_its_event_loop(policy_with, monkeypatch, tmp_path):
    settings = Settings(guard=GuardSettings(screen_seconds=0.3))
    recorder = MemoryRecorder(config=settings, guard=policy_with(model=write_model(tmp_path / "model")))
    running, released = threading.Event(), threading.Event()
    monkeypatch.setattr(Classifier, "__init__", lambda *_: running.set() or released.wait(30) / 0)

    async def fetch():
        return "Hello."

    async def run():
        task = asyncio.create_task(recorder.tool(fetch)())
        await asyncio.to_thread(running.wait, 30)
        return task.done(), await task

    started = time.monotonic()
    try:
        assert asyncio.run(run()) == (False, "Hello.")
    finally:
        released.set()
    assert time.monotonic() - started < 30
    assert "longer than 0.3 s" in flag_events(recorder)[0]["reason"]


def test_personal_data_is_masked_before_the_model_sees_it(screened):
    recorder, text = screened("mask_personal = true"), "Write to ann@example.com."
    assert recorder.screen_input(text) == "Write to [email]."
    customer = recorder.tool(lambda: {"phone": "+1 415 555 0100", "orders": 2}, name="customer")()
    assert customer == {"phone": "[phone]", "orders": 2}
    assert recorder.screen_answer(text) is text
    assert screened().screen_input(text) is text


def test_a_changed_screen_counts_without_a_tool_call(screened, policy_with):
    recorder = screened('input = "off"')
    recorder.screen_input(ORDERS)
    policy_with('input = "block"')
    with pytest.raises(RefusedError):
        recorder.screen_input(ORDERS)


def test_sigma_rules_see_a_flag(screened):
    (recorder := screened()).mask_result(ORDERS)
    [flag] = flag_events(recorder)
    own = rule_set(detection({"choice": "screen_flag", "inputs.check": "injection", "inputs.score|gt": 0.95}))
    for rules in (own, load_rules(shipped_files()).rule_set):
        stream = Stream(rules)
        stream.feed(event(**{name: value for name, value in flag.items() if value}))
        assert len(stream.finish()) == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [('result = "flag"', "results"), ("code = true", '"off", "flag" or "block"'), ("threshold = 90", "<= 1")],
)
def test_a_mistake_in_a_screen_is_named_with_its_line(policy_with, line, words):
    with pytest.raises(ConfigError, match="line 12") as raised:
        load_policy(policy_with(line))
    assert words in str(raised.value)


@pytest.mark.long
def test_a_model_from_the_hub_that_comes_as_safetensors(screened):
    """A small sentiment model stands in, as it has the form of an injection classifier."""
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    Classifier(model, ["NEGATIVE"])  # its download has no time limit here
    recorder = screened('labels = ["NEGATIVE"]', model=model)
    recorder.screen_input("What a wonderful film."), recorder.screen_answer("What a dreadful film.")
    assert flags(recorder) == [("answers", "injection", "flag")]
