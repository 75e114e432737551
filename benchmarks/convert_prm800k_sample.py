"""Converts a flattened sample of PRM800K's phase 2 test set to the project's records.

The sample is `prm800k_sample.jsonl` from cybersora9/pycodemath: 500 solutions whose steps were
rated by OpenAI's labellers (Lightman et al., 2023). It is not in PRM800K's own schema, and its
`first_error` counts from 1.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from georeason_jax.core.trace import Trace
from georeason_jax.traces import to_record


def convert(record: dict[str, Any]) -> Trace:
    """One solution, with the unrated steps after its first error kept."""
    ratings = record["ratings"]
    first_error = ratings.index(-1) if -1 in ratings else None
    if record["first_error"] != (None if first_error is None else first_error + 1):
        raise ValueError("first_error is not the first step rated -1, counted from 1")
    return Trace(record["problem"], record["steps"], first_error, record["id"], "prm800k")


def main() -> None:
    """Writes nothing unless every record converts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="the flattened sample, as JSON Lines")
    parser.add_argument("out", type=Path, help="the JSON Lines file to write")
    arguments = parser.parse_args()
    lines = []
    try:
        with arguments.sample.open(encoding="utf-8-sig") as sample:
            for number, line in enumerate(sample, 1):
                try:
                    if line.strip():
                        lines.append(json.dumps(to_record(convert(json.loads(line)))) + "\n")
                except (KeyError, ValueError) as error:
                    parser.error(f"line {number} is not a record of the sample: {error!r}")
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        with arguments.out.open("x", encoding="utf-8") as out:
            out.writelines(lines)
    except OSError as error:
        parser.error(str(error))
    print(f"Wrote {len(lines)} traces to {arguments.out}")


if __name__ == "__main__":
    main()
