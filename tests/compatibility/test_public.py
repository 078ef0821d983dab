"""The first promise of docs/compatibility.md."""

import re

import pytest

from tests.compatibility import listing
from tests.compatibility.listing import ROOT

PAGE = (ROOT / "docs" / "compatibility.md").read_text()


@pytest.fixture(scope="module")
def current():
    return listing.current()


def test_nothing_that_is_listed_has_gone_or_changed(current):
    if gone := sorted(listing.listed() - current):
        advice = (
            "Programs rely on these lines of tests/compatibility/public.txt. Keep them true, and add the new "
            "form beside the old. Delete a line only if no release had it, or its new form allows all it did."
        )
        pytest.fail("\n".join([advice, *gone]), pytrace=False)


def test_all_that_is_public_is_listed(current):
    if new := sorted(current - listing.listed()):
        advice = "These are new. If they are to work for ever, run `make public`. If not, make them private."
        pytest.fail("\n".join([advice, *new]), pytrace=False)


def test_the_page_lists_what_is_public():
    rows = re.findall(r"(?m)^\| `(sealtrail\.[\w.]+)` \| (.*?) \|", PAGE)
    assert {module: sorted(re.findall(r"`(\w+)`", names)) for module, names in rows} == listing.exported()


def test_the_page_names_every_sample():
    samples = [path.name for path in (ROOT / "tests" / "samples").iterdir() if path.name[0].isalpha()]
    assert [name for name in samples if f"(../tests/samples/{name}" not in PAGE] == []
