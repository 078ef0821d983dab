"""Gives the public half of a key that stays in a KMS, Vault or an HSM."""

import re
from pathlib import Path

from sealtrail.chain.keys import NAME, TRIAL_MESSAGE, PublicKey
from sealtrail.errors import InvalidInputError
from sealtrail.settings.key_files import write_public_key
from sealtrail.signers import open_key_uri


def fetch_public_key(uri: str, name: str, public_file: Path) -> PublicKey:
    """Also has the key sign once, so that a missing right shows now and not in a sealer."""
    if not re.fullmatch(NAME, name):
        raise InvalidInputError("A key's name is 1 to 200 letters, digits and . _ / @ : -")
    signer = open_key_uri(uri, name=name)
    signer.sign(TRIAL_MESSAGE)
    write_public_key(signer.public, public_file)
    return signer.public
