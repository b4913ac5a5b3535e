"""The checks that guard the project must be able to fail."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path


def run_on(script, files):
    """Runs a script on a folder that holds the files. Returns its exit code and output."""
    with tempfile.TemporaryDirectory() as root:
        for name, text in files.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        command = [sys.executable, Path(__file__).parents[1] / script, root]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout


class CheckLayers(unittest.TestCase):
    def check(self, source):
        headers = ["core/a.h", "uffd/b.h", "lib/c.h", "lib/include/memx.h", "tests/d.h"]
        return run_on("check_layers.py", dict.fromkeys(headers, "") | {"uffd/x/y.cpp": source})

    def test_accepts_lower_layers_its_own_and_the_system(self):
        source = '#include "core/a.h"\n#include "uffd/b.h"\n#include <fmt/core.h>\n'
        self.assertEqual(self.check(source), (0, ""))

    def test_refuses_what_is_above_however_it_is_spelled(self):
        for header in ['"lib/c.h"', "<lib/c.h>", '"../../lib/c.h"', '"memx.h"', '"tests/d.h"']:
            with self.subTest(header):
                code, output = self.check(f"\n#  include {header}\n")
                self.assertEqual(code, 1)
                self.assertIn("uffd/x/y.cpp:2: uffd/ may not include", output)


class CountTests(unittest.TestCase):
    PASSED = '<testcase result="completed"/>'
    FAILED = '<testcase result="completed"><failure/></testcase>'
    SKIPPED = '<testcase result="skipped"/>'

    def count(self, result, cases, log_name="testlog"):
        log = {"result": result, "name": "a"}
        files = {f"meson-logs/{log_name}.json": json.dumps(log)}
        if cases:
            files["a.xml"] = f"<testsuites><testsuite>{cases}</testsuite></testsuites>"
        return run_on("count_tests.py", files)

    def test_counts_cases(self):
        cases = self.PASSED * 2 + self.SKIPPED
        self.assertEqual(self.count("OK", cases), (0, "2 passed, 0 failed, 1 skipped\n"))
        cases += self.FAILED * 3
        self.assertEqual(self.count("FAIL", cases), (1, "2 passed, 3 failed, 1 skipped\n"))

    def test_finds_the_log_of_a_wrapped_run(self):
        counted = self.count("OK", self.PASSED, "testlog-in-container")
        self.assertEqual(counted, (0, "1 passed, 0 failed, 0 skipped\n"))

    def test_a_program_that_fails_outside_its_cases_is_a_failure(self):
        self.assertEqual(self.count("TIMEOUT", ""), (1, "0 passed, 1 failed, 0 skipped\n"))
        self.assertEqual(self.count("FAIL", self.PASSED), (1, "1 passed, 1 failed, 0 skipped\n"))

    def test_no_tests_is_no_success(self):
        self.assertEqual(run_on("count_tests.py", {}), (1, "0 passed, 0 failed, 0 skipped\n"))
