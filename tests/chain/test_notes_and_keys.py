import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealtrail.base.times import parse_ns
from sealtrail.chain.checkpoint import Checkpoint, Log, parse_checkpoint
from sealtrail.chain.keys import SigningKey, parse_keyring, parse_public_key, parse_signing_key
from sealtrail.chain.note import MAX_NOTE_CHARS, Note, parse_note, parse_notes, sign_note
from sealtrail.errors import FormatError
from tests.verify.builder import KEY, NEXT_KEY, STRANGER

CHECKPOINT = Checkpoint(Log("c", "t", "i", 1, 2), 3, bytes(32), 0, "a" * 64)
NOTE = sign_note(CHECKPOINT.format(), KEY)
PUBLIC = KEY.public.format()
names = st.text("Az09._=-", min_size=3, max_size=9)
counts = st.integers(0, 2**63 - 1)
hashes = st.binary(min_size=32, max_size=32)


@given(st.builds(Log, names, names, names, counts, counts), counts, hashes, st.none() | counts)
def test_a_signed_checkpoint_reads_back(log, size, root, sequence):
    checkpoint = Checkpoint(log, size, root, sequence, None if sequence is None else root.hex())
    note = parse_note(sign_note(checkpoint.format(), KEY).format())
    assert note.signers([STRANGER.public, KEY.public]) == [KEY.public]
    assert parse_checkpoint(note.text) == checkpoint


def test_no_bit_of_a_note_can_change():
    data = NOTE.format().encode()
    for bit in range(8 * len(data)):
        changed = (int.from_bytes(data) ^ 1 << bit).to_bytes(len(data))
        try:
            signers = parse_note(changed.decode()).signers([KEY.public])
        except (FormatError, UnicodeDecodeError):
            signers = []
        assert signers == [], bit


def test_a_strangers_signature_is_ignored_but_a_known_keys_bad_one_is_not():
    cosigned = Note(NOTE.text, sign_note(NOTE.text, STRANGER).signatures + NOTE.signatures)
    assert parse_note(cosigned.format()).signers([KEY.public]) == [KEY.public]
    with pytest.raises(FormatError, match="does not hold"):
        Note(NOTE.text, NOTE.signatures + sign_note("other\n", KEY).signatures).signers([KEY.public])


@pytest.mark.parametrize(
    "text",
    ["", NOTE.text, NOTE.format()[:-1], NOTE.format() + "\n", "x" * MAX_NOTE_CHARS + NOTE.format()],
    ids=["empty", "unsigned", "no last newline", "blank line after", "too long"],
)
def test_a_malformed_note_is_refused(text):
    with pytest.raises(FormatError):
        parse_note(text)


@pytest.mark.parametrize(
    ("old", "new"),
    [("\n3\n", "\n03\n"), ("\n3\n", "\n-3\n"), ("A=\n", "B=\n"), ("/t/", "/t/u/"), ("aa\n", "aa\nmore\n")],
)
def test_a_checkpoint_has_one_spelling_only(old, new):
    with pytest.raises(FormatError):
        parse_checkpoint(NOTE.text.replace(old, new))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n\n    "])
def test_a_pin_file_survives_mail_and_editors(newline):
    assert parse_notes((NOTE.format() * 2).replace("\n", newline)) == [NOTE, NOTE]


def test_a_pin_file_cut_before_a_signature_is_refused():
    with pytest.raises(FormatError, match="no signature"):
        parse_notes(NOTE.format() + NOTE.text)


@given(hashes)
def test_keys_read_back(seed):
    key = SigningKey("a.b/c@d:e", seed)
    assert (
        parse_signing_key(key.format() + "\r\n").public == parse_public_key(key.public.format()) == key.public
    )


def test_a_key_is_valid_from_its_start_up_to_its_end():
    text = f"# sealers\n\n{PUBLIC}\tFROM = 2026-01-01 until=2026-02-01 01:00+01:00 # old\n"
    old, new = parse_keyring(text + NEXT_KEY.public.format())
    start, end = parse_ns("2026-01-01"), parse_ns("2026-02-01")
    assert [old.valid_at(time) for time in (start - 1, start, end - 1, end)] == [False, True, True, False]
    assert new.valid_at(0) and new.valid_at(2**63)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# nothing\n", "holds no key"),
        (f"\n{KEY.format()}", "line 2: this is a private key"),
        (PUBLIC.replace("example", "renamed"), "does not match its id"),
        (PUBLIC[:-1], "expected NAME"),
        (f"{PUBLIC} untill=2026-01-01", "expected NAME"),
        (f"{PUBLIC} until=", "year first"),
        (f"{PUBLIC} until=01/02/2026", "year first"),
        (f"{PUBLIC} until=2026-01-01 until=2036-01-01", "twice"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_keyring_names_its_fault_and_no_secret(text, complaint):
    with pytest.raises(FormatError, match=complaint) as refused:
        parse_keyring(text)
    assert KEY.format()[-40:] not in str(refused.value)
