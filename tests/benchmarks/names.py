"""How many people's names the name finder finds in labelled texts, how many hits are false, and its cost.

    python -m tests.benchmarks.names FILE [--model NAME_OR_FOLDER]

FILE is JSON Lines with `text`, `source` and `spans`. A span has `start` and `end` in code points, and a
`type`, of which only `person` counts. A name is found if all its letters and digits are covered. A hit is
false if it touches no name. Times are CPU time.
"""

import argparse
import json
import resource
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from sealtrail.privacy.ner.finder import NameFinder
from sealtrail.settings.sections import PrivacySettings


def score(row, hits):
    text = row["text"]
    names = [range(span["start"], span["end"]) for span in row["spans"] if span["type"] == "person"]
    covered = {place for hit in hits for place in range(*hit)}
    labelled = {place for name in names for place in name}
    return Counter(
        names=len(names),
        found=sum(all(place in covered for place in name if text[place].isalnum()) for name in names),
        hits=len(hits),
        false=sum(labelled.isdisjoint(range(*hit)) for hit in hits),
    )


def share(part, whole):
    return f"{part / whole:.0%} ({part} of {whole})" if whole else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=PrivacySettings().names_model)
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in arguments.file.read_text("utf-8-sig").split("\n") if line.strip()]

    finder, started = NameFinder(arguments.model), time.process_time()
    finder.load()
    loading = time.process_time() - started

    sources = defaultdict(Counter)
    for number, row in enumerate(rows):
        if number % 200 == 0:
            print(f"Text {number} of {len(rows)}", file=sys.stderr)
        started = time.process_time()
        hits = finder.find(row["text"])
        cost = {"seconds": time.process_time() - started, "texts": 1, "characters": len(row["text"])}
        sources[row["source"]].update({**score(row, hits), **cost})

    print("| source | names found | hits that are false | characters a text | ms a text |")
    print("|---|---|---|---|---|")
    for source, n in [*sorted(sources.items()), ("all", sum(sources.values(), Counter()))]:
        print(
            f"| {source} | {share(n['found'], n['names'])} | {share(n['false'], n['hits'])} "
            f"| {n['characters'] / n['texts']:.0f} | {1000 * n['seconds'] / n['texts']:.0f} |"
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"\nLoading took {loading:.1f} s. The process peaked at {peak:.0f} MB.")


if __name__ == "__main__":
    main()
