import pytest

from sealtrail.privacy.key import write_privacy_key
from sealtrail.settings.sections import PrivacySettings, Settings


@pytest.fixture
def keyed_settings(tmp_path):
    """Makes settings with one privacy key, and any further [privacy] values."""
    write_privacy_key(tmp_path / "privacy.key")
    return lambda **more: Settings(privacy=PrivacySettings(key_file=tmp_path / "privacy.key", **more))
