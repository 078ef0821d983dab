"""The name finder, on the real default model. The first run downloads it."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealtrail.errors import ConfigError, SealtrailError
from sealtrail.models import loading
from sealtrail.privacy.ner import finder as finder_module
from sealtrail.privacy.ner import words as windowing
from sealtrail.privacy.ner.finder import NameFinder
from sealtrail.privacy.ner.model import model_files
from sealtrail.settings.sections import PrivacySettings

pytestmark = pytest.mark.slow
MODEL = PrivacySettings().names_model
FILES = ("config.json", "tokenizer_config.json", "vocab.txt", "model.safetensors")
SENTENCE = "Please call Maria Okafor before noon."
FOUND = [(12, 24)]


@pytest.fixture(scope="module")
def finder():
    loaded = NameFinder(MODEL)
    loaded.load()
    return loaded


@pytest.fixture
def windows(finder, monkeypatch):
    """What the model was asked."""
    asked, classify = [], finder._loader.get().classify
    monkeypatch.setattr(
        finder._loader.get(), "classify", lambda window: asked.append(window) or classify(window)
    )
    return asked


@pytest.fixture
def folder(finder, tmp_path):
    """A user's copy of the model."""
    (tmp_path / "model").mkdir()
    for name in FILES:
        (tmp_path / "model" / name).symlink_to(model_files(MODEL).path(name))
    return tmp_path / "model"


def names(finder, text, key=""):
    return [text[start:end] for start, end in finder.find(text, key)]


def replace(path, data):
    path.unlink()  # writing through the link would damage the hub's cache
    path.write_bytes(data)


def python(code, *args, **env):
    command = [
        sys.executable,
        "-c",
        f"import sys\nfrom sealtrail.privacy.ner.finder import NameFinder\n{code}",
        *args,
    ]
    return subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Helen J. O'Rourke met Jean-Luc Moreau in Lyon.", ["Helen J. O'Rourke", "Jean-Luc Moreau"]),
        ("😀 \ud83d We thank Zdeněk Přibyl for his help.", ["Zdeněk Přibyl"]),
        ("We thank Rene\u0301e Dubois for her help.", ["Rene\u0301e Dubois"]),
        ("We thank Ｐｅｔｅｒ Ｃｌａｒｋ for his help.", ["Ｐｅｔｅｒ Ｃｌａｒｋ"]),
        ("can you ask jennifer about the refund", ["jennifer"]),
        ("Send the invoice to MARGARET THOMPSON today.", ["MARGARET THOMPSON"]),
        ("Write to Anna\0\0\0\0Peter Schmidt at \0\0\0\0\0.", ["Anna", "Peter Schmidt"]),
        ("Tom Baker lives at 14 George Eliot Road.", ["Tom Baker"]),
        ('{"firstName": "Paris", "last_name": "london", "city": "Berlin"}', ["Paris", "london"]),
        ('{"author": "Samuel Adeyemi", "name": "Desk Lamp"}', ["Samuel Adeyemi"]),
        ("Siemens opened an office in Toronto on Monday.", []),
        ("def greet(first_name: str, last_name=None):\n    return Path(first_name).is_dir()", []),
        ("git commit -m 'Convert JSON to Parquet' && docker compose up -d", []),
    ],
)
def test_names_are_found_whole_and_other_words_are_left(finder, text, expected):
    assert names(finder, text) == expected


def test_a_key_tells_a_person_from_a_place(finder):
    assert names(finder, "Houston", "last_name") == ["Houston"]
    assert names(finder, "Houston", "city") == names(finder, "Houston", "city_name") == []
    assert names(finder, "a report", "Maria Okafor's name") == []


def test_a_long_text_is_read_to_its_end_and_a_name_across_two_windows_is_whole(finder, windows):
    lead = "the " * (windowing.WINDOW_PIECES - 3)  # the first window's last word is "Maria"
    text = f"{lead}{SENTENCE} {'It was a quiet day. ' * 80}Then Peter Lindqvist left."
    assert names(finder, text) == ["Maria Okafor", "Peter Lindqvist"]
    assert len(windows) == 4


@given(st.lists(st.integers(1, 9), min_size=1, max_size=200).map(lambda sizes: sizes * 5))
def test_each_word_is_classified_once_in_a_window_that_the_model_can_take(sizes):
    pieces = [[0] * size for size in sizes]
    cuts = list(windowing._windows(pieces))
    assert [n for _, classified in cuts for n in range(classified.start, classified.stop)] == list(
        range(len(sizes))
    )
    for seen, classified in cuts:
        assert seen.start <= classified.start < classified.stop <= seen.stop
        assert sum(sizes[seen]) <= windowing.WINDOW_PIECES + 2 * windowing.CONTEXT_PIECES


@settings(max_examples=30)
@given(st.lists(st.text(max_size=4) | st.sampled_from(["Maria", " Okafor", " J.", "\0", "-"]), max_size=8))
def test_spans_are_in_order_apart_and_free_of_what_other_rules_took(finder, parts):
    text = "".join(parts)
    spans = finder.find(text)
    assert all(a < b for a, b in pairwise([-1, *(edge for span in spans for edge in span), len(text) + 1]))
    assert not any("\0" in text[start:end] for start, end in spans)


def test_the_model_is_not_asked_about_ids_nor_twice_about_a_text(finder, windows):
    for text in ("2031-05-03T15:12:00Z", "order_id", "src/app/main.py", "9f86d081" * 900, "it is done"):
        assert finder.find(text) == []
    assert windows == []
    finder.find("Ask Omar Haddad.").clear()
    assert (finder.find("Ask Omar Haddad."), len(windows)) == ([(4, 15)], 1)


def test_a_text_past_the_limit_is_refused(finder):
    assert finder.find("the " * (finder_module.MAX_TEXT_CHARS // 4)) == []
    with pytest.raises(SealtrailError, match="too long"):
        finder.find("the " * (finder_module.MAX_TEXT_CHARS // 4) + ".")


def test_a_failure_while_the_model_runs_is_raised_without_the_text(finder, monkeypatch):
    def fail(window):
        raise RuntimeError("Ingrid")

    monkeypatch.setattr(finder._loader.get(), "classify", fail)
    with pytest.raises(SealtrailError, match="name model failed") as raised:
        finder.find("Ingrid is here.")
    assert "Ingrid" not in str(raised.value)


def test_threads_and_children_forked_among_them_get_the_same_answers(finder):
    stop = threading.Event()

    def search(number):
        assert finder.find(f"{SENTENCE} Room {number}.") == FOUND

    def keep_searching(number):
        while not stop.is_set():
            search(number := number + 2)

    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep_searching, number) for number in (0, 1)]
        try:
            for number in (-1, -2, -3):
                child = multiprocessing.get_context("fork").Process(target=search, args=[number])
                child.start()
                child.join(60)
                child.kill()
                assert child.exitcode == 0
        finally:
            stop.set()
    assert [thread.exception() for thread in busy] == [None, None]


def test_a_failed_load_is_remembered_for_a_while(folder, monkeypatch):
    (folder / "vocab.txt").rename(folder / "aside")
    finder = NameFinder(str(folder))
    assert finder.find("12:30, +4 %") == []
    with pytest.raises(ConfigError, match=r"no .*vocab\.txt"):
        finder.find(SENTENCE)
    (folder / "aside").rename(folder / "vocab.txt")
    with pytest.raises(ConfigError, match=r"no .*vocab\.txt"):
        finder.find(SENTENCE)
    later = loading.time.monotonic() + loading.RETRY_SECONDS
    with monkeypatch.context() as patch:
        patch.setattr(loading.time, "monotonic", lambda: later)
        assert finder.find(SENTENCE) == FOUND


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("model.safetensors", b"version https://git-lfs", "Download its files again"),
        ("config.json", b"{", "Download its files again"),
        ("vocab.txt", b"", "Download its files again"),
        ("config.json", b'{"model_type": "roberta", "id2label": {"0": "B-PER"}}', "not a BERT"),
        ("config.json", b'{"model_type": "bert", "hidden_act": "gelu"}', "label PER"),
    ],
)
def test_a_damaged_or_unsuitable_model_is_refused(folder, name, data, message):
    replace(folder / name, data)
    with pytest.raises(ConfigError, match=message):
        NameFinder(str(folder)).load()


def test_a_vocabulary_that_was_cut_short_is_refused(folder):
    replace(folder / "vocab.txt", (folder / "vocab.txt").read_bytes()[:2000].rpartition(b"\n")[0])
    with pytest.raises(ConfigError, match="Download its files again"):
        NameFinder(str(folder)).load()


def test_files_saved_on_windows_give_the_same_names(folder):
    for name in ("tokenizer_config.json", "vocab.txt"):
        replace(folder / name, b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert NameFinder(str(folder)).find(SENTENCE) == FOUND


def test_offline_a_downloaded_model_loads_and_another_says_what_to_do(finder):
    code = """
print(NameFinder(sys.argv[1]).find(sys.argv[2]))
try:
    NameFinder("example/absent").load()
except Exception as error:
    print(type(error).__name__, error)
"""
    found, refusal = python(code, MODEL, SENTENCE, HF_HUB_OFFLINE="1").communicate()[0].splitlines()
    assert found == str(FOUND)
    assert refusal.startswith("ConfigError") and "name its folder" in refusal


def test_nothing_heavy_is_imported_before_loading_and_a_missing_extra_is_named():
    code = """
finder = NameFinder("any")
print(sorted({"numpy", "onnx", "onnxruntime", "huggingface_hub"} & set(sys.modules)))
sys.modules["onnxruntime"] = None
try:
    finder.find("Ask Maria.")
except Exception as error:
    print(type(error).__name__, error)
"""
    imported, refusal = python(code).communicate()[0].splitlines()
    assert imported == "[]"
    assert refusal.startswith("ConfigError") and "[names] extra" in refusal


@pytest.mark.long
def test_processes_race_to_convert_and_a_damaged_graph_is_built_again(folder, tmp_path):
    # One layer converts quickly, and any model shows that all processes run the same graph.
    config = json.loads((folder / "config.json").read_text())
    replace(folder / "config.json", json.dumps({**config, "num_hidden_layers": 1}).encode())
    code = "f = NameFinder(sys.argv[1]); f.load(); print(f._loader.get().classify([[2000], [3000]]))"

    def answers(count, cache):
        started = [python(code, folder, HOME=str(cache), XDG_CACHE_HOME=str(cache)) for _ in range(count)]
        return {process.communicate()[0] for process in started}

    [answer] = answers(2, tmp_path / "cache")
    assert answer.startswith("[(")
    [graph] = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    whole = graph.read_bytes()
    graph.write_bytes(whole[: len(whole) // 2])
    assert answers(1, tmp_path / "cache") == {answer}
    assert graph.read_bytes() == whole
    assert answers(1, graph) == {answer}  # nothing can be written under a file
