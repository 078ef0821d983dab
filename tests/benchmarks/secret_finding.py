"""What the redactor and gitleaks find in a corpus of random secrets, and how much ordinary code each flags.

python -m tests.benchmarks.secret_finding GITLEAKS
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from sealtrail.privacy.redactor import Redactor
from sealtrail.writer.values import Converter
from tests.privacy import corpus

SECRETS_EACH = 10
CODE_SAMPLES = 5000
SEED = 1


def code_samples():
    """Edits as a coding agent makes them: 3 to 60 lines from the Python packages that are installed."""
    chance = random.Random(SEED)
    files = sorted(path for path in Path(pytest.__file__).parents[1].rglob("*.py") if path.stat().st_size)
    for path in chance.choices(files, k=CODE_SAMPLES):
        lines = path.read_text(errors="replace").splitlines(keepends=True)
        first = chance.randrange(len(lines))
        yield "".join(lines[first : first + chance.choice([3, 10, 30, 60])])[:6000]


def found_by_gitleaks(program, texts):
    """For each text, the secrets that it reports."""
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(texts):
            Path(folder, f"{number}.txt").write_text(text)
        command = [
            program,
            "dir",
            folder,
            "--no-banner",
            "--exit-code=0",
            "--report-format=json",
            "--report-path=-",
        ]
        report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    found = defaultdict(list)
    for finding in report:
        found[int(Path(finding["File"]).stem)].append(finding["Secret"])
    return [found[number] for number in range(len(texts))]


def main(gitleaks):
    redactor = Redactor()
    samples = [
        (group, Converter().convert(value), secret)
        for group, value, secret in corpus.samples(SECRETS_EACH, SEED)
    ]
    texts = [value if isinstance(value, str) else json.dumps(value) for _, value, _ in samples]
    total, ours, theirs = Counter(), Counter(), Counter()
    for (group, value, secret), text, reported in zip(
        samples, texts, found_by_gitleaks(gitleaks, texts), strict=True
    ):
        for part in reported:
            text = text.replace(part, "")
        total.update([group, "all"])
        ours.update([] if corpus.leaks(secret, str(redactor.mask(value))) else [group, "all"])
        theirs.update([] if corpus.leaks(secret, text) else [group, "all"])
    for group, count in total.items():
        print(
            f"{group}: {count:,} secrets, sealtrail {ours[group] / count:.1%}, "
            f"gitleaks {theirs[group] / count:.1%}"
        )
    code = list(code_samples())
    unchanged = sum(redactor.mask(text) == text for text in code) / len(code)
    unflagged = sum(not reported for reported in found_by_gitleaks(gitleaks, code)) / len(code)
    print(f"code left alone: {len(code):,} samples, sealtrail {unchanged:.1%}, gitleaks {unflagged:.1%}")


if __name__ == "__main__":
    main(sys.argv[1])
