"""Says how to mend a settings file or a policy that is not TOML."""

import re

from sealtrail.settings.characters import describe, look_alike

_CLOSED_STRING_OR_COMMENT = re.compile(r"""(?:"(?>(?:\\.|[^"\\])*)"|'[^']*+')|#.*""")
# What tomllib says, and the likely fix.
_FIXES = (
    ("Cannot declare", "This table is in the file twice. Merge the two."),
    ("Cannot overwrite", "This key is in its table twice. Merge the two."),
    (
        "Unclosed array",
        "Put a comma between the items, and end the list with `]`. Look at the line before, too.",
    ),
    ("Expected '='", "Write `key = value`, and put a key that holds spaces or marks in quotes."),
    ("Expected ']", "End the table's name with `]`, and put a name that holds spaces or marks in quotes."),
    ("Illegal character", "Close the quotes on this line."),
    ("Unescaped '\\'", "Write a backslash twice."),
    (
        "Invalid value",
        'Put text in straight quotes, as in ["web_search"], and close any list above with `]`.',
    ),
    ("Expected newline", "Write one value on a line: a number with no unit, or a list in `[` and `]`."),
)


def explain_syntax(error: Exception, text: str) -> str:
    problem, _, where = str(error).partition(" (at ")
    number = re.match(r"line (\d+)", where)
    line = int(number[1]) if number else text.rstrip("\n").count("\n") + 1
    fix = next((fix for start, fix in _FIXES if problem.startswith(start)), "Correct that line.")
    source = text.split("\n")[line - 1]
    if source.startswith("```"):
        fix = "Remove the lines of backticks round the text."
    elif "\0" in text:
        fix = "The file holds NUL bytes, as UTF-16 does. Save it as UTF-8."
    elif char := look_alike(_CLOSED_STRING_OR_COMMENT.sub("", source)):
        fix = f"This line has {describe(char)}. Type it again, with plain spaces and straight quotes."
    return f"line {line}: it is not valid TOML ({problem}). {fix}"
