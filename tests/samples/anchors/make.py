"""How the sample of anchors was made. Never run it again for a released version.

OpenSSL dated it by the real clock, and the witness is the tests' stand-in.
"""

import shutil
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.anchors.site import Site
from tests.evidence.archives import run
from tests.support.notaries import Authority, StandInWitness
from tests.verify.builder import KEY

SAMPLE = Path(__file__).parent / "v1"

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        Authority(Path(scratch)) as authority,
        StandInWitness() as witness,
    ):
        start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=2)
        bucket = Site(witness, authority=authority, start=start).run(2).download(SAMPLE / "bucket")
        shutil.copy(authority.root_file, SAMPLE / "tsa-root.pem")
    (SAMPLE / "witnesses.txt").write_text(f"witness first {witness.vkey}\nquorum first\n")
    (SAMPLE / "sealer.pub").write_text(KEY.public.format() + "\n")
    key, pin = ("--key", SAMPLE / "sealer.pub"), ("--pin", SAMPLE / "pin.txt")
    (SAMPLE / "pin.txt").write_bytes(run("checkpoint", bucket, *key).stdout_bytes)
    run("prove", bucket, *key, *pin, "--event", "e-0-0", "--out", SAMPLE / "proof.json")
    run("export", "tests/samples/anchors/v1/bucket", *key, "--by", "example", "--out", SAMPLE / "export")
