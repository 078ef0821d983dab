"""An export: a folder of events, each tied to the sealer's signature, that is checked offline.

manifest, pin = write_export(archive, empty_folder, Selection(agents=("billing-1",)), by, reason)
report, manifest, _ = check_export(folder, keyring, [pin])
"""
