"""Opens the sealer's key: a file, or a key that stays in AWS KMS, Vault, OpenBao or a PKCS#11 token."""

from sealtrail.signers.opening import open_key_uri, open_sealer_key

__all__ = ["open_key_uri", "open_sealer_key"]
