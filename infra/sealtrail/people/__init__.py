"""Recognises one person, or one secret, in records: by pseudonym or fingerprint, and in clear text."""
