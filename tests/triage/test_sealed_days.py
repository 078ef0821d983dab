from sealtrail.alerts.sealed_days import read_days
from sealtrail.base.partition import Partition
from tests.investigating.archives import START, TOPICS, FolderArchive, flip_a_bit

ALERTS = Partition(TOPICS["alerts"], 0)


def test_a_finished_day_is_kept_and_a_damaged_one_is_reported_every_time(tmp_path):
    made = FolderArchive(tmp_path).add(b"first day", content="alerts").seal(17)
    made.add(b"today", content="alerts").seal()

    def read(cache):
        archive = made.open()
        values = [
            one.value for one in read_days(archive, ALERTS, START.replace(year=2000), None, tmp_path / cache)
        ]
        return values, archive.report.manifests, archive.report.verdict

    assert read("kept") == ([b"first day", b"today"], 18, "intact")
    assert read("kept") == ([b"first day", b"today"], 3, "intact")
    [file] = (tmp_path / "kept").iterdir()
    flip_a_bit(file)
    assert read("kept") == ([b"first day", b"today"], 18, "intact")
    flip_a_bit(min(made.root.rglob("*.avro")))
    assert read("other") == read("other") == ([b"today"], 18, "tampered")
