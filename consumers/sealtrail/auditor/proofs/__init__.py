"""A proof of one event: a small file that is checked offline, and discloses no other event.

text = prove(archive, event_id)
report, row = check_proof(text, keyring)
"""
