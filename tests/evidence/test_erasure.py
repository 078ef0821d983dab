import pytest

from sealtrail.archive.s3 import S3Store
from sealtrail.errors import UnavailableError
from sealtrail.recorder import Recorder
from tests.evidence.archives import Sealing, hour, run

pytestmark = pytest.mark.partitions(1)


def test_a_person_is_erased_only_when_it_is_known_that_no_hold_covers_them(deployment, monkeypatch):
    def sealtrail(*words):
        return run("--config", deployment.config, *words, "--reason", "ticket 7")

    def erase(name):
        result = sealtrail("erase", f"{name}@example.com", "--yes")
        return result.exit_code, result.stderr

    monkeypatch.setenv("SEALTRAIL_PRIVACY_TIMEOUT_SECONDS", "60")
    with Recorder("mailer", config=deployment.config) as recorder:
        for name in ("ann", "bob", "eve"):
            recorder.rejected("mail", {"to": f"{name}@example.com"}, reason="no")
    ann, bob, _ = (message.value() for message in deployment.consume() if b"[email" in message.value())
    store = S3Store(deployment.settings.archive)
    sealing = Sealing(store, deployment.public_key_file, partitions=1)
    sealing.add(ann, bob).next_hour().add(ann).next_hour()  # only the re-sent copy lies in the range

    assert sealtrail("hold", "place", "SEALED", "--since", hour(1), "--until", hour(2)).exit_code == 0
    code, message = erase("ann")
    assert (code, "legal hold of SEALED" in message) == (1, True)
    assert erase("bob")[0] == 0

    assert sealtrail("hold", "place", "OPEN").exit_code == 0
    code, message = erase("eve")  # in Kafka, and not sealed
    assert (code, "legal hold of OPEN" in message) == (1, True)
    assert sealtrail("hold", "release", "OPEN").exit_code == 0

    histories = S3Store.histories

    def without_holds(self, prefix, **options):
        if prefix == "holds/":
            raise UnavailableError("Denied.")
        return histories(self, prefix, **options)

    with monkeypatch.context() as patch:
        patch.setattr(S3Store, "histories", without_holds)
        assert erase("eve")[0] == 4
    *_, segment = store.histories("segments/")
    deployment.s3.put_object(Bucket=deployment.bucket, Key=segment.key, Body=b"junk")
    code, message = erase("eve")
    assert (code, "does not verify" in message) == (1, True)

    assert sealtrail("hold", "release", "SEALED").exit_code == 0
    assert (erase("ann")[0], erase("eve")[0]) == (0, 0)
