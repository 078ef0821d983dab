"""Where the approvals database is. The guard needs to know this without loading SQLAlchemy."""

from pathlib import Path

from sealtrail.settings.sections import Settings


def database_location(settings: Settings) -> str:
    location = settings.approvals.database
    if "://" in location:
        return location
    folder = settings.policy.file.parent if settings.policy.file else Path()
    return str((folder / Path(location).expanduser()).absolute())


def database_exists(settings: Settings) -> bool:
    """Only an agent creates the file: an empty one that a command made would hide a wrong setting."""
    location = database_location(settings)
    return "://" in location or Path(location).exists()
