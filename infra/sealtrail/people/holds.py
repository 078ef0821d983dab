"""How a hold names one person or one session, with no identifier in its locked record."""

from collections.abc import Sequence
from contextlib import closing

from sealtrail.people.person import Person, identifiers_of, look_up_person, with_inner_values, words_of_name
from sealtrail.privacy.factory import open_redactor
from sealtrail.privacy.finders.normalized_text import fold
from sealtrail.privacy.finders.personal import normal_text
from sealtrail.privacy.keyring import open_key, open_subject_keys
from sealtrail.privacy.marks import Identifier
from sealtrail.privacy.normal_forms import normal_date, normal_name
from sealtrail.privacy.spellings import ANY_MARK
from sealtrail.settings.sections import Settings
from sealtrail.writer.prepare import prepare


def person_to_hold(settings: Settings, typed: Sequence[str]) -> Person:
    """Each identifier and each word of a name gets a key now, so the hold also knows what comes later."""
    values = with_inner_values(typed)
    values += [word for value in values for word in words_of_name(value)]
    with closing(open_subject_keys(settings.privacy, open_key(settings.privacy))) as store:
        # `erase` looks up every form and stops if any is held. Each spelling leads it to the normal form.
        texts = [normal_text(fold(value)) for value in values]
        normal = [Identifier("personal", normal_date(text) or normal_name(text)) for text in texts]
        store.pseudonyms({*normal, *(identifiers_of([value])[0] for value in values)}, create=True)
    return look_up_person(settings.privacy, typed)


def session_as_recorded(settings: Settings, session: str) -> str:
    """An id that holds personal data is recorded with a pseudonym in its place."""
    if ANY_MARK.fullmatch(session):
        return session
    event = prepare(
        {"kind": "session_start", "agent_id": "-", "session_id": session}, open_redactor(settings)
    )
    return str(event["session_id"])
