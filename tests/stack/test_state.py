from pathlib import Path

import pytest

from sealtrail.errors import ConfigError
from sealtrail.stack.state import read_state

SAMPLE = Path(__file__).parents[1] / "samples" / "stack-v1.json"


def test_the_sample_opens_and_a_newer_format_is_not_called_damaged(tmp_path):
    state = read_state(SAMPLE)
    assert (state.bootstrap_servers, state.s3_endpoint) == ("127.0.0.1:15002", "http://127.0.0.1:15001")
    (tmp_path / "stack.json").write_text('{"version": 2}')
    with pytest.raises(ConfigError, match="newer sealtrail"):
        read_state(tmp_path / "stack.json")
