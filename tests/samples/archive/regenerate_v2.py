"""Writes the sample archive of format 2 again: `python -m tests.samples.archive.regenerate_v2`.

Once format 2 is released, `v2/` never changes. It is both buckets in one folder, of a deployment that has
switched, and has one excision. The events are made up, and the keys' seeds are public.
"""

import shutil
from pathlib import Path

from click.testing import CliRunner

from sealtrail.chain.content import CONTENT_HEADER
from sealtrail.cli.main import main
from sealtrail.events.codec import decode
from sealtrail.events.schema import kinds
from tests.samples.archive.regenerate import event
from tests.support.content import split_record
from tests.verify.builder import KEY, STRANGER, Chain
from tests.verify.erasable import Erasable

SAMPLE = Path(__file__).parent / "v2"


def regenerate():
    shutil.rmtree(SAMPLE, ignore_errors=True)
    calls = [decode(event("tool_call", number)) for number in range(100, 104)]
    unusual = [
        split_record(calls[0], STRANGER),
        split_record(calls[1], STRANGER),  # this one is excised
        split_record(calls[2], locked=["arguments"]),
        split_record(calls[3]) | {"headers": ((CONTENT_HEADER, b"junk"), (CONTENT_HEADER, None))},
        event("log", 104),  # from a producer that does not split
    ]
    archive = Erasable([decode(event(kind, number)) for number, kind in enumerate(kinds())], unusual)
    archive.others.append(Chain().seal(event("log", 200)).seal())
    pins = [chain.pin() for chain in (archive.events, archive.control, *archive.others)]
    archive.excise(1, [len(kinds()) + 1])
    bucket, keys = archive.write(SAMPLE / "bucket"), SAMPLE / "keys.pub"
    keys.write_text(f"{KEY.public.format()}\n")
    (SAMPLE / "pin.txt").write_bytes("\n".join(pin.format() for pin in pins).encode())
    printed = CliRunner().invoke(main, ["cat", str(bucket), "--key", str(keys)], catch_exceptions=False)
    (SAMPLE / "events.jsonl").write_bytes(printed.stdout_bytes)


if __name__ == "__main__":
    regenerate()
