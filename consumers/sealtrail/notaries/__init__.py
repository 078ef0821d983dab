"""Notaries are the outsiders that attest an anchor: RFC 3161 time-stamp authorities and C2SP witnesses."""
