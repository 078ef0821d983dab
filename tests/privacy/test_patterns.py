"""Every pattern compiles, means the same in each Python, and takes linear time."""

import gc
import re
import time
from pathlib import Path

import pytest

from sealtrail.privacy.finders.patterns import lazy_pattern
from tests.privacy.examples import REDACTOR


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python, 3.11.2, matches those wrongly, and a newer one would not show it."""
    root = Path(__file__).parents[2]
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    lines = (
        line for path in root.glob("*/sealtrail/**/*.py") for line in path.read_text("utf-8").split("\n")
    )
    assert [line for line in lines if possessive.search(line) and "misreads" not in line] == []


def test_every_pattern_compiles():
    """Most are compiled only when a text needs them, and a mistake in one would withhold that text."""
    patterns = [one for one in gc.get_objects() if type(one) is type(lazy_pattern(""))]
    assert len(patterns) > 100
    assert all(isinstance(pattern.groups, int) for pattern in patterns)


UNITS = [
    *(
        "eyJ",
        "A",
        "a.",
        "-eyJ",
        "a@",
        "@a.",
        "あ",
        "あ@",
        "1",
        "1 ",
        "+1 ",
        "\\",
        "%25",
        "sk-",
        "://a:",
        "$CRED{",
    ),
    *(
        "token=",
        'token="a ',
        "token: a ",
        '"password":[',
        "phone ",
        "curl ",
        "mysql ",
        "'curl',",
        "DE89 ",
        "\u0301",
        "<token>",
    ),
    *(
        "-----BEGIN PRIVATE KEY-----",
        "-----END PRIVATE KEY----- ",
        "password is ",
        "?key=",
        "--token ",
        "email=",
    ),
    *("token=a(", "password=a.", "\npassword: ", "address:", "cookie: a=", "token=/", "[secret]"),
    *(
        '{"a',
        '{"a":"{"',
        "[",
        '{"name":"A b",',
        "token=a&",
        "<a>",
        "<a b='",
        "ssn,a\n",
        "a:\n ",
        "- ",
        "set ",
    ),
    *("user_id=1234 ", "Name: A, ", "(a) values (", "key Zq8x3LmN0pZq8x3Lm ", "a:a", "echo ", "住所は", "a|"),
    *("password=aaaaaaaa ", "Customer Ann ", "password: |\n ", "Authorization: a ", "zip ", "token='`"),
    *("| ssn | 1 |\n", "<td>ssn</td>", "ssn  a  b\n", "a  ", "'a ", "\n ", "&amp;", "login(a,", "-a"),
    *("Address:\n1 A", "ssn == '", "氏名 ", "live at 1 A", 'variable "password" {', "first_name=a"),
]
ALL_HINTS = " ann@example.com 555-123-2002 123456789012 DE89 3704 token=x eyJ curl PRIVATE KEY\n<ssn is 1"


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.long
def test_work_grows_no_faster_than_the_text(unit):
    def cost(size):
        started = time.thread_time()  # the machine's load does not count
        assert "ann@example.com" not in REDACTOR.mask(unit * (size // len(unit.encode())) + ALL_HINTS)
        return time.thread_time() - started

    # Quadratic would be 256 times. A second try rules out a garbage collection during the first.
    assert any(cost(64 * 1024) < 16 * 4 * cost(4 * 1024) + 0.1 for _ in range(2))
