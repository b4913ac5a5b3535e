"""Sums up the test cases of the last `meson test`. Usage: count_tests.py BUILD_FOLDER

It names the skips that are not expected. With CI=true they are failures.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from expected_skips import LIST, Skip, unexpected


def outcome_of(case: ElementTree.Element) -> str:
    """Reads a case as GoogleTest or pytest writes it."""
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    ran = case.find("skipped") is None and case.get("result", "completed") == "completed"
    return "passed" if ran else "skipped"


def reason_of(case: ElementTree.Element) -> str:
    return " ".join(f"{each.get('message', '')} {each.text or ''}" for each in case.iter("skipped"))


def count_program(cases: list[ElementTree.Element], result: str) -> Counter[str]:
    counts = Counter(map(outcome_of, cases))
    # A program can fail with no failed case: by a crash, a timeout or a sanitizer's last report.
    outcome = {"OK": "passed", "SKIP": "skipped"}.get(result, "failed")
    if not counts or (outcome == "failed" and not counts["failed"]):
        counts[outcome] += 1
    return counts


def main() -> int:
    folder = Path(sys.argv[1])
    counts: Counter[str] = Counter()
    skips = []
    # A wrapper's name is added to the log's.
    for log in folder.glob("meson-logs/testlog*.json"):
        in_container = "in-container" in log.name
        for program in map(json.loads, log.read_text("utf-8").splitlines()):
            # The logged name may be led by "suite / project:", which the file's name is not.
            name = program["name"].replace(" / ", ":").rpartition(":")[2]
            report = folder / f"{name}.xml"
            cases = list(ElementTree.parse(report).iter("testcase")) if report.is_file() else []
            counts += count_program(cases, program["result"])
            for case in cases:
                if outcome_of(case) == "skipped":
                    test = f"{name}:{case.get('classname')}.{case.get('name')}"
                    skips.append(Skip(folder, in_container, test, reason_of(case)))
            if not cases and program["result"] == "SKIP":
                output = program.get("stdout", "") + program.get("stderr", "")
                skips.append(Skip(folder, in_container, name, output))

    surprises = unexpected(skips)
    for skip in surprises:
        print(f"unexpected skip: {skip.test}: {' '.join(skip.reason.split())[:200]}")
    refused = bool(surprises) and os.environ.get("CI") == "true"
    if surprises:
        verdict = "fails" if refused else "would fail with CI=true"
        print(f"a skip that scripts/{LIST.name} does not list {verdict}")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 0 if counts["passed"] and not counts["failed"] and not refused else 1


if __name__ == "__main__":
    sys.exit(main())
