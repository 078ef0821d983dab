"""Recognises one person, or one secret, in records: by pseudonym or fingerprint, and in clear text."""

from sealtrail.people.person import Person, look_up_person, look_up_secret
from sealtrail.people.search import Search

__all__ = ["Person", "Search", "look_up_person", "look_up_secret"]
