import shutil
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from sealtrail.doctor.keys import privacy_key_problems
from sealtrail.errors import ConfigError, UnavailableError
from sealtrail.people.person import look_up_person
from sealtrail.privacy.key import PrivacyKey, write_privacy_key
from sealtrail.privacy.keyring import open_key, open_keys, open_subject_keys
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.rotation import retire, rotate
from sealtrail.settings.sections import PrivacySettings
from tests.privacy.test_keys import ANN, BOB, SAMPLES


def ignore(_):
    pass


def agent(privacy, key=None):
    return closing(open_subject_keys(privacy, key or open_key(privacy)))


def officer(privacy):
    keys = open_keys(privacy)
    return closing(open_subject_keys(privacy, keys.current, keys.old))


def record(privacy, identifier, key=None):
    with agent(privacy, key) as store:
        return store.pseudonyms([identifier], create=True)[identifier]


def test_agents_with_the_old_key_lose_nothing_and_all_stays_erasable(database_location, keyed_settings):
    privacy = keyed_settings(database=database_location).privacy
    anns, bobs = set(), set()
    for retiring in (False, True, True):
        old, before = open_key(privacy), record(privacy, ANN)
        new = rotate(privacy, ignore)
        assert new.fingerprint("hunter2") != old.fingerprint("hunter2")
        assert record(privacy, ANN, old) == before
        anns |= {before, record(privacy, ANN)}
        bobs.add(record(privacy, BOB, old))
        if retiring:
            assert retire(privacy, ignore, ignore)
    with officer(privacy) as store:
        assert (len(anns), set(store.every_pseudonym([ANN])[ANN])) == (4, anns)
        assert store.destroy([ANN])
        assert {who: set(codes) for who, codes in store.every_pseudonym([ANN, BOB]).items()} == {BOB: bobs}


def test_a_retired_key_looks_nobody_up_and_makes_no_pseudonym(database_location, keyed_settings):
    privacy = keyed_settings(database=database_location).privacy
    people, leaked = [Identifier("phone", str(number)) for number in range(1100)], open_key(privacy)
    with agent(privacy) as running:
        before = running.pseudonyms(people, create=True)
        rotate(privacy, ignore)
        with pytest.raises(ConfigError, match="was rotated"):
            running.destroy(people)
        assert retire(privacy, ignore, ignore)
        assert running.pseudonyms(people) == {}
        with pytest.raises(ConfigError, match="retired"):
            running.pseudonyms([ANN], create=True)
    with officer(privacy) as store:
        assert store.every_pseudonym(people) == {who: [code] for who, code in before.items()}
    with agent(privacy, leaked.successor()) as forged, pytest.raises(ConfigError, match="another"):
        forged.pseudonyms([ANN], create=True)


def test_a_key_that_an_earlier_release_made_after_retiring_is_kept_too(keyed_settings, tmp_path):
    privacy = keyed_settings().privacy
    old, first = open_key(privacy), record(privacy, ANN)
    rotate(privacy, ignore)
    retire(privacy, ignore, ignore)
    with closing(sqlite3.connect(tmp_path / "subject-keys.db")) as other, other:
        other.execute("INSERT INTO sealtrail_subject_keys VALUES (?, ?)", (old.subject(ANN), b"r" * 32))
    retire(privacy, ignore, ignore)
    assert old.subject(ANN) not in (tmp_path / "subject-keys.db").read_bytes()
    assert set(look_up_person(privacy, [ANN.value]).marks.codes) == {first, old.pseudonym(b"r" * 32)}


def test_a_rotation_that_cannot_be_recorded_changes_nothing(keyed_settings, tmp_path):
    def fail(_):
        raise UnavailableError("Away.")

    privacy = keyed_settings().privacy
    before = privacy.key_file.read_text()
    with pytest.raises(UnavailableError):
        rotate(privacy, fail)
    write_privacy_key(tmp_path / "privacy.1.key")
    with pytest.raises(ConfigError, match="holds another"):
        rotate(privacy, ignore)
    assert privacy.key_file.read_text() == before


def test_doctor_follows_a_rotation(keyed_settings, tmp_path):
    def problems(name="privacy.key"):
        privacy = replace(settings.privacy, key_file=tmp_path / name)
        return [(r.status, r.message) for r in privacy_key_problems(replace(settings, privacy=privacy))]

    settings = keyed_settings()
    assert (problems(), (tmp_path / "subject-keys.db").exists()) == ([], False)
    rotate(settings.privacy, ignore)
    assert problems() == [("warning", "The key store still serves an old privacy key.")]
    assert [status for status, _ in problems("privacy.1.key")] == ["warning"]
    retire(settings.privacy, ignore, ignore)
    assert (problems(), [status for status, _ in problems("privacy.1.key")]) == ([], ["failed"])
    (tmp_path / "privacy.1.key").unlink()
    assert "privacy.1.key is missing" in problems()[0][1]
    write_privacy_key(tmp_path / "privacy.1.key", PrivacyKey(b"x" * 32))
    with pytest.raises(ConfigError, match="not this deployment's"):
        problems()


@pytest.mark.parametrize("sample", ["privacy", "privacy-rotated"])
def test_the_samples_can_be_rotated(sample, tmp_path):
    folder = shutil.copytree(SAMPLES.with_name(sample), tmp_path / sample)
    privacy = PrivacySettings(key_file=folder / "sample-key.txt", database="subject-keys-1.sqlite")
    rotate(privacy, ignore)
    assert retire(privacy, ignore, ignore)
    assert look_up_person(privacy, [ANN.value]).marks.codes == ["22zlc3d3lvpohz3i"]
