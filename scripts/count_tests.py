"""Sums up the test cases of the last `meson test`. Usage: count_tests.py BUILD_FOLDER"""

import json
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome_of(case: ElementTree.Element) -> str:
    """Reads a case as GoogleTest or pytest writes it."""
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    ran = case.find("skipped") is None and case.get("result", "completed") == "completed"
    return "passed" if ran else "skipped"


def count_program(cases: Path, result: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    if cases.is_file():
        counts.update(map(outcome_of, ElementTree.parse(cases).iter("testcase")))
    # A program can fail with no failed case: by a crash, a timeout or a sanitizer's last report.
    outcome = {"OK": "passed", "SKIP": "skipped"}.get(result, "failed")
    if not counts or (outcome == "failed" and not counts["failed"]):
        counts[outcome] += 1
    return counts


def main() -> int:
    folder = Path(sys.argv[1])
    # A wrapper's name is added to the log's.
    logs = folder.glob("meson-logs/testlog*.json")
    counts: Counter[str] = Counter()
    for line in (line for log in logs for line in log.read_text("utf-8").splitlines()):
        program = json.loads(line)
        # The logged name may be led by "suite / project:", which the file's name is not.
        name = program["name"].replace(" / ", ":").rpartition(":")[2]
        counts += count_program(folder / f"{name}.xml", program["result"])
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 0 if counts["passed"] and not counts["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
