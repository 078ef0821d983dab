import pytest

from tests.fuzz.each_byte import CHANGES, change_each_byte, small_chain


@pytest.mark.slow
def test_a_flipped_bit_in_any_byte_is_tampered_and_located(tmp_path):
    assert change_each_byte(tmp_path, small_chain(), CHANGES["lowest bit flipped"]) > 2000
