"""An export: a folder of events, each tied to the sealer's signature, that is checked offline.

manifest, pin = write_export(archive, empty_folder, Selection(agents=("billing-1",)), by, reason)
report, manifest, _ = check_export(folder, keyring, [pin])
"""

from sealtrail.auditor.export.checking import check_export, is_export, parse_export_pin
from sealtrail.auditor.export.layout import FILES, ExportManifest, Selection
from sealtrail.auditor.export.writing import write_export

__all__ = [
    "FILES",
    "ExportManifest",
    "Selection",
    "check_export",
    "is_export",
    "parse_export_pin",
    "write_export",
]
