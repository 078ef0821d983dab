"""The variable that turns the kernel off. The build runs this file too, before sealtrail is installed."""

import os


def plain_python_wanted() -> bool:
    value = os.environ.get("SEALTRAIL_PLAIN_PYTHON", "")
    return value.strip().lower() not in ("", "0", "false", "no", "off")
