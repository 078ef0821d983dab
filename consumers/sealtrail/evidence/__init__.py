"""Proofs and exports, which somebody else can check offline with a public key."""
