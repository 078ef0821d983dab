"""Changes each byte of an archive in turn: `python -m tests.fuzz.each_byte`."""

import tempfile
from pathlib import Path

from tests.verify.builder import Chain, check, greeting, write

CHANGES = {
    "lowest bit flipped": lambda byte: bytes([byte ^ 0x01]),
    "case bit flipped": lambda byte: bytes([byte ^ 0x20]),
    "top bit flipped": lambda byte: bytes([byte ^ 0x80]),
    "removed": lambda byte: b"",
    "space put before": lambda byte: bytes([0x20, byte]),
}


def small_chain():
    return Chain().seal(greeting("hi"), {"key": None, "headers": ((b"h", b"v"), (b"", None))}, b"junk")


def change_each_byte(folder, chain, change):
    """Each change must be `tampered` and blamed on its object, with no pin to help. Returns their number."""
    assert check(write(folder, chain)).verdict == "intact"
    for key, (data, _) in chain.objects.items():
        for at, byte in enumerate(data):
            with (folder / key).open("r+b") as file:  # truncating first would make ext4 flush each time
                file.write(data[:at] + change(byte) + data[at + 1 :])
                file.truncate()
            report = check(folder)
            assert report.verdict == "tampered", (key, at)
            assert key in {problem.object for problem in report.problems}, (key, at)
        (folder / key).write_bytes(data)
    return sum(len(data) for data, _ in chain.objects.values())


def sweep(name, chain):
    with tempfile.TemporaryDirectory() as scratch:
        count = change_each_byte(Path(scratch), chain, CHANGES[name])
    print(f"{name}: all {count:,} changed archives are tampered", flush=True)


if __name__ == "__main__":
    for name in CHANGES:
        sweep(name, small_chain())
