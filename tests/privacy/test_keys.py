import multiprocessing
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.finders.personal import identifiers_typed
from sealtrail.privacy.key import PrivacyKey, read_privacy_key
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.pseudonyms import RETRY_SECONDS, Pseudonyms
from sealtrail.privacy.subject_keys import SubjectKeys

KEY = PrivacyKey(b"k" * 32)
ANN, BOB = Identifier("email", "ann@example.com"), Identifier("email", "bob@example.com")
SAMPLES = Path(__file__).parents[1] / "samples" / "privacy"


def open_store(location, key=KEY):
    return closing(SubjectKeys(str(location), key, timeout_seconds=60))


def redacted(redactor, value):
    return redactor.redact({"arguments": value}, ["arguments"])["arguments"]


def test_erasing_one_person_leaves_the_others(database_location):
    with open_store(database_location) as store:
        before = store.pseudonyms([ANN, BOB], create=True)
        assert store.destroy([ANN])
        assert store.pseudonyms([ANN, BOB]) == {BOB: before[BOB]}
        assert store.pseudonyms([ANN], create=True)[ANN] not in before.values()


def test_writers_that_race_on_a_new_store_agree(database_location):
    people = [Identifier("email", f"p{number}@example.com") for number in range(600)]
    start = threading.Barrier(6)

    def write(_):
        with open_store(database_location) as store:
            start.wait()
            return store.pseudonyms(people, create=True)

    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(write, range(6))
    assert len(set(first.values())) == 600
    assert others == [first] * 5


def test_a_store_refuses_another_privacy_key(database_location):
    with open_store(database_location) as store:
        store.pseudonyms([ANN], create=True)
    with (
        open_store(database_location, PrivacyKey(b"x" * 32)) as store,
        pytest.raises(ConfigError, match="another"),
    ):
        store.pseudonyms([ANN])


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_sqlite_files_hold_no_identifier_and_no_erased_key(tmp_path, journal):
    def files():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir() if not path.name.endswith("-shm"))

    with open_store(tmp_path / "keys.db") as store, closing(sqlite3.connect(tmp_path / "keys.db")) as other:
        other.execute(f"PRAGMA journal_mode = {journal}")
        other.execute("SELECT * FROM sqlite_master").fetchall()  # an open connection keeps the log in place
        store.pseudonyms([ANN, *(Identifier("phone", str(number)) for number in range(300))], create=True)
        query = "SELECT key FROM sealtrail_subject_keys WHERE subject = ?"
        [(key,)] = other.execute(query, [KEY.subject(ANN)]).fetchall()
        assert key in files()
        assert b"ann@" not in files()
        assert store.destroy([ANN])
        assert key not in files()
        assert KEY.subject(ANN) not in files()


def test_postgresql_table_file_holds_no_erased_key(postgres):
    url = postgres.new_database()
    with open_store(url) as store, postgres.connect(url) as other:

        def table_file():
            other.execute("CHECKPOINT")
            return other.execute(
                "SELECT pg_read_binary_file(pg_relation_filepath('sealtrail_subject_keys'))"
            ).fetchone()[0]

        for person in (BOB, ANN):  # a plain VACUUM leaves the last row's bytes where they are
            store.pseudonyms([person], create=True)
        keys = dict(other.execute("SELECT subject, key FROM sealtrail_subject_keys").fetchall())
        assert keys[KEY.subject(ANN)] in table_file()
        assert store.destroy([ANN])
        assert keys[KEY.subject(ANN)] not in table_file()
        assert keys[KEY.subject(BOB)] in table_file()


def test_a_key_that_an_open_postgresql_transaction_keeps_is_reported(postgres):
    url = postgres.new_database()
    with open_store(url) as store, postgres.connect(url) as other:
        store.pseudonyms([ANN, BOB], create=True)
        other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        other.execute("SELECT 1")
        assert not store.destroy([ANN])
        other.execute("COMMIT")
        assert store.destroy([ANN])


@pytest.mark.parametrize(
    ("recorded", "typed"),
    [
        ("to ＡＮＮ@Example.com", " ann@example.COM "),
        ("+1 (415) 555-2671", "4155552671"),
        ("+44 (0)20 7946 0958", "+442079460958"),
        ({"phone": "020 7946 0958"}, "020-7946-0958"),
        ("4111-1111-1111-1111", "4111 1111 1111 1111"),
        ("DE89 3704 0044 0532 0130 00", "de89370400440532013000"),
        ("123456789018", "1234 5678 9018"),
    ],
)
def test_an_identifier_is_found_however_it_is_typed(recorded, typed, keyed_settings):
    settings = keyed_settings()
    text = str(redacted(open_redactor(settings), recorded))
    folder = settings.privacy.key_file.parent
    with open_store(folder / "subject-keys.db", read_privacy_key(settings.privacy.key_file)) as store:
        [code] = store.pseudonyms(identifiers_typed(typed)).values()
    assert code in text


def test_a_cached_key_is_forgotten_within_a_minute(tmp_path):
    now = [0]
    with open_store(tmp_path / "keys.db") as store:
        pseudonyms = Pseudonyms(lambda: store, 60, lambda: now[0])
        now[0] = 1
        assert pseudonyms.fetch([ANN]) == pseudonyms.cached() != {}
        now[0] = 60
        assert pseudonyms.cached() == {}


def test_pseudonyms_return_when_the_store_does(tmp_path):
    now = [0]
    with open_store(tmp_path / "later" / "keys.db") as store:
        pseudonyms = Pseudonyms(lambda: store, 60, lambda: now[0])
        assert pseudonyms.fetch([ANN]) == {}
        (tmp_path / "later").mkdir()
        assert pseudonyms.fetch([ANN]) == {}
        now[0] = RETRY_SECONDS
        assert ANN in pseudonyms.fetch([ANN])


@pytest.mark.parametrize("state", ["refusing", "silent"])
def test_with_the_store_away_values_are_masked(state, keyed_settings, caplog):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if state == "silent":
            server.listen()
        url = f"postgresql://app:hunter2@127.0.0.1:{server.getsockname()[1]}/keys"
        redactor = open_redactor(keyed_settings(database=url, timeout_seconds=0.3))
        for _ in range(200):  # only the first waits
            assert redacted(redactor, "ann@example.com") == "[email]"
    assert caplog.text.count("masked until the key store answers") == 1
    assert ("gave no answer" in caplog.text) >= (state == "silent")
    assert "hunter2" not in caplog.text


def pseudonyms_of_child_and_parent(settings):
    redactor = open_redactor(settings)
    assert redacted(redactor, "ann@example.com").startswith("[email:")
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(redacted(redactor, "bob@example.com")))
    child.start()
    child.join()
    assert child.exitcode == 0
    return answers.get(), redacted(redactor, "bob@example.com")


@pytest.mark.slow
def test_a_forked_child_shares_the_pseudonyms_and_no_connection(database_location, keyed_settings):
    settings = keyed_settings(database=database_location, timeout_seconds=60)
    # In a new interpreter, since a thread that another test left could hold a lock at the fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        child, parent = pool.submit(pseudonyms_of_child_and_parent, settings).result()
    assert child == parent != "[email]"


def test_a_key_of_a_newer_format_is_called_that(tmp_path):
    (tmp_path / "key").write_text((SAMPLES / "sample-key.txt").read_text().replace("-v1:", "-v3:"))
    with pytest.raises(ConfigError, match="newer sealtrail"):
        read_privacy_key(tmp_path / "key")


def test_sqlalchemy_is_not_imported_until_a_pseudonym_is_needed(keyed_settings):
    code = (
        "import sys; from sealtrail.writer.prepare import prepare;"
        "from sealtrail.privacy.factory import open_redactor;"
        "from sealtrail.settings.load import load_settings;"
        "prepare({'kind': 'log', 'agent_id': 'a', 'message': 'password=x1'}, open_redactor(load_settings()));"
        "sys.exit('sqlalchemy' in sys.modules)"
    )
    env = {"SEALTRAIL_PRIVACY_KEY_FILE": str(keyed_settings().privacy.key_file)}
    assert subprocess.run([sys.executable, "-c", code], env=env).returncode == 0


def test_the_first_format_still_opens(tmp_path):
    key = read_privacy_key(SAMPLES / "sample-key.txt")
    assert key.fingerprint("hunter2") == "44z2cwwj64mov27j"
    with open_store(shutil.copy(SAMPLES / "subject-keys-1.sqlite", tmp_path), key) as store:
        assert store.pseudonyms([ANN]) == {ANN: "22zlc3d3lvpohz3i"}


def test_a_newer_format_or_another_file_is_refused(tmp_path):
    path = shutil.copy(SAMPLES / "subject-keys-1.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as other, other:
        other.execute("UPDATE sealtrail_schema_versions SET version = 99")
    with open_store(path) as store, pytest.raises(ConfigError, match="Upgrade"):
        store.pseudonyms([ANN])
    Path(path).write_text("some notes " * 100)
    with open_store(path) as store, pytest.raises(UnavailableError, match="not a database"):
        store.pseudonyms([ANN])
