"""Forged sizes and compression bombs, through the real command. `pytest -rP` shows what each took."""

import json
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from sealtrail.base.varint import encode_long
from sealtrail.chain.manifest import MAX_SEGMENT_BYTES, ChainState
from sealtrail.chain.segment import MAX_BLOCK_BYTES, format_header, zstd
from tests.support.commands import SEALTRAIL
from tests.verify.builder import KEY, Chain, write

MAX_PEAK_BYTES = 512 << 20
MIB = 1 << 20
LINK = bytes.fromhex(ChainState.first(Chain().log).link)
HEADER = format_header(LINK)
LARGE = MAX_BLOCK_BYTES - MIB
# A child starts with its parent's peak, so a small process stands between pytest and the command.
MEASURE = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(code)
"""


def block(head=b"", zeros=0, count=1, options=None):
    packer = zstd.ZstdCompressor(options=options)
    parts = [head, *[bytes(MIB)] * (zeros // MIB), bytes(zeros % MIB)]
    packed = b"".join(map(packer.compress, parts)) + packer.flush()
    return encode_long(count) + encode_long(len(packed)) + packed + LINK[:16]


def largest_record():
    return block(b"\0\0\0\0\x02" + encode_long(LARGE), LARGE + 32)


BOMBS = {
    "a block of 600 MiB": lambda: block(zeros=600 * MIB),
    "50 million headers": lambda: block(b"\0\0\0" + encode_long(LARGE // 2), LARGE + 34),
    "the largest records in the largest file": lambda: (largest_record() * 3).ljust(
        MAX_SEGMENT_BYTES - len(HEADER), b"\0"
    ),
    "a window of 1 GiB": lambda: block(zeros=MIB, options={zstd.CompressionParameter.window_log: 30}),
    "a forged block size": lambda: encode_long(1) + encode_long(2**62),
    "a forged record count": lambda: block(zeros=37, count=2**62),
    "a forged value size": lambda: block(b"\0\0\0\0\x02" + encode_long(2**62)),
}


@pytest.mark.parametrize(
    "signed", [pytest.param(False, marks=pytest.mark.long), True], ids=["tampered", "signed"]
)
@pytest.mark.parametrize("bomb", BOMBS)
@pytest.mark.slow
def test_a_bomb_is_refused_in_bounded_memory(tmp_path, bomb, signed):
    data = HEADER + BOMBS[bomb]()
    # The size that a manifest states bounds the unpacking, so the worst case is one that states no bound.
    chain = Chain().seal(
        b"a",
        segment=data if signed else None,
        forge=lambda m: {"segment": replace(m.segment, unpacked_size=2**62)},
    )
    segment = write(tmp_path, chain) / chain[0].segment.key
    if not signed:
        segment.write_bytes(data)
    (tmp_path / "key.pub").write_text(KEY.public.format())
    started = time.monotonic()
    command = [sys.executable, "-c", MEASURE, *SEALTRAIL, "verify", ".", "--key", "key.pub", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    segment.unlink()
    assert (done.returncode, done.stderr) == (1, "")
    report, peak_bytes = map(json.loads, done.stdout.splitlines())
    print(f"{bomb}: {time.monotonic() - started:.1f} s, {peak_bytes / 1e6:.0f} MB")
    assert {problem["object"] for problem in report["problems"]} == {chain[0].segment.key}
    assert peak_bytes < MAX_PEAK_BYTES
