"""Fuzzes each target with atheris: `python -m tests.fuzz.run SECONDS_EACH [TARGET...]`.

The corpus, and any input that fails, stay in .fuzz_cache/.
"""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

CACHE = Path(".fuzz_cache")


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["sealtrail"]):
        from sealtrail.errors import FormatError
        from tests.fuzz.targets import SEEDS, TARGETS

    target, corpus = TARGETS[name], CACHE / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (corpus / f"seed-{number}").write_bytes(seed)

    def attempt(data):
        with suppress(FormatError):
            target(data)

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=512", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}-", *limits], attempt)
    atheris.Fuzz()


def fuzz_each(seconds, *names):
    """libFuzzer ends its process, so each target gets one."""
    from tests.fuzz.targets import TARGETS

    failed = False
    for name in names or TARGETS:
        command = [sys.executable, "-c", f"from tests.fuzz.run import fuzz; fuzz({name!r}, {int(seconds)})"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            failed = True
            print(f"{name}: FAILED", *output.splitlines()[-40:], sep="\n", flush=True)
        else:
            runs = int(re.findall(r"number_of_executed_units: (\d+)", output)[0])
            print(f"{name}: {runs:,} executions, no finding", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(fuzz_each(*sys.argv[1:]))
