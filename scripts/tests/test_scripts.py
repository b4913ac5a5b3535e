"""The checks that guard the project must be able to fail."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path


def run_on(script, files, **env):
    """Runs a script on a folder that holds the files. Returns its exit code and output."""
    with tempfile.TemporaryDirectory() as root:
        for name, text in files.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        command = [sys.executable, "-B", Path(__file__).parents[1] / script, root]
        env = os.environ | {"CI": "", "MEMX_OUTSIDE_CLIENT": ""} | env
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout


class CheckImports(unittest.TestCase):
    def check(self, **texts):
        files = {f"memx/{name.replace('__', '/')}.py": text for name, text in texts.items()}
        return run_on("check_imports.py", {"memx/_torch/a.py": "", "memx/_memory/a.py": ""} | files)

    def test_accepts_lower_layers_and_what_only_a_type_checker_sees(self):
        typed = "if TYPE_CHECKING:\n    import torch, memx._torch.a"
        self.assertEqual(self.check(_hf__b="from memx._torch import a", _memory__b=typed), (0, ""))

    def test_refuses_a_higher_layer_and_pytorch_also_in_a_function(self):
        for name in "memx._torch.a", "torch.nn":
            result = self.check(_memory__b=f"def f():\n    from {name} import g")
            self.assertEqual(result, (1, f"memx._memory.b may not import {name}\n"))

    def test_refuses_a_circle(self):
        code, output = self.check(_hf__a="import memx._hf.b", _hf__b="from memx._hf import a")
        self.assertEqual(code, 1)
        self.assertIn("import each other", output)


class CheckLayers(unittest.TestCase):
    HEADERS = ["core/a.h", "core/sys/e.h", "uffd/b.h", "uffd/wiring.h", "lib/c.h", "tests/d.h"]
    FOLDERS = ["backend", "policy", "table", "memory", "transfer", "reclaim", "serve"]

    def check(self, text, source="uffd/y.cpp"):
        headers = [*self.HEADERS, "lib/include/memx.h", *(f"uffd/{f}/a.h" for f in self.FOLDERS)]
        return run_on("check_layers.py", dict.fromkeys(headers, "") | {source: text})

    def assert_refuses(self, header, source):
        code, output = self.check(f"\n#  include {header}\n", source)
        self.assertEqual(code, 1)
        self.assertRegex(output, f"^{source}:2: [a-z/]+ may not include")

    def test_accepts_lower_layers_its_own_and_the_system(self):
        headers = ['"core/a.h"', '"uffd/b.h"', '"uffd/serve/a.h"', "<fmt/core.h>"]
        self.assertEqual(self.check("".join(f"#include {h}\n" for h in headers)), (0, ""))

    def test_refuses_what_is_above_however_it_is_spelled(self):
        for header in ['"lib/c.h"', "<lib/c.h>", '"../lib/c.h"', '"memx.h"', '"tests/d.h"']:
            with self.subTest(header):
                self.assert_refuses(header, "uffd/y.cpp")

    def test_each_folder_of_the_pager_sees_only_those_below(self):
        for lower, upper in zip(self.FOLDERS, self.FOLDERS[1:], strict=False):
            with self.subTest(upper):
                self.assert_refuses(f'"uffd/{upper}/a.h"', f"uffd/{lower}/deep/y.cpp")
        self.assert_refuses('"../b.h"', "uffd/serve/y.cpp")
        text = "".join(f'#include "uffd/{folder}/a.h"\n' for folder in self.FOLDERS)
        self.assertEqual(self.check(text, "uffd/serve/y.cpp"), (0, ""))

    def test_a_new_folder_of_the_pager_needs_a_place(self):
        code, output = self.check("", "uffd/attic/y.cpp")
        self.assertEqual(code, 1)
        self.assertIn("uffd/attic/ has no place", output)

    def test_a_policy_cannot_reach_the_kernel(self):
        self.assertEqual(self.check('#include "core/a.h"', "uffd/policy/y.cpp"), (0, ""))
        self.assert_refuses('"core/sys/e.h"', "uffd/policy/y.cpp")
        self.assert_refuses('"uffd/backend/a.h"', "uffd/policy/y.cpp")

    def test_only_the_pager_sees_the_wiring(self):
        self.assertEqual(self.check('#include "uffd/wiring.h"', "uffd/pager.cpp"), (0, ""))
        self.assert_refuses('"uffd/wiring.h"', "uffd/space.cpp")


class CountTests(unittest.TestCase):
    PASSED = '<testcase result="completed"/>'
    FAILED = '<testcase result="completed"><failure/></testcase>'
    SKIPPED = (
        '<testcase result="skipped" classname="Signal" name="A">'
        '<skipped message="without userfaultfd the page just reads as zeros"/></testcase>'
    )

    def count(self, result, cases, log_name="testlog"):
        log = {"result": result, "name": "pager"}
        files = {f"meson-logs/{log_name}.json": json.dumps(log)}
        if cases:
            files["pager.xml"] = f"<testsuites><testsuite>{cases}</testsuite></testsuites>"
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


class ExpectedSkips(unittest.TestCase):
    def count(self, suite, reason, log="testlog", sanitizers="none", whole=False, **env):
        skipped = f'<testcase classname="A" name="b"><skipped message="{reason}"/></testcase>'
        programs = [
            {"name": "other", "result": "OK"},
            {"name": f"memx:slow / {suite}", "result": "SKIP" if whole else "OK", "stdout": reason},
        ]
        options = [{"name": "b_sanitize", "value": sanitizers}]
        files = {
            f"meson-logs/{log}.json": "\n".join(map(json.dumps, programs)),
            "meson-info/intro-buildoptions.json": json.dumps(options),
        }
        if not whole:
            files[f"{suite}.xml"] = f"<testsuite>{skipped}</testsuite>"
        code, output = run_on("count_tests.py", files, **{"CI": "true"} | env)
        self.assertIn("1 passed, 0 failed, 1 skipped", output)
        return code, "unexpected skip: " + suite in output

    def test_an_unlisted_skip_is_named_and_fails_only_in_ci(self):
        self.assertEqual(self.count("codec", "tired"), (1, True))
        self.assertEqual(self.count("codec", "tired", CI=""), (0, True))

    def test_the_condition_the_test_and_the_reason_must_all_fit(self):
        reason, log = "no memory policies", "testlog-in-container"
        self.assertEqual(self.count("host", reason, log), (0, False))
        self.assertEqual(self.count("host", reason), (1, True))
        self.assertEqual(self.count("codec", reason, log), (1, True))
        self.assertEqual(self.count("host", "tired", log), (1, True))

    def test_sanitizers_are_told_apart(self):
        self.assertEqual(self.count("pager", "ThreadSanitizer", sanitizers="thread"), (0, False))
        self.assertEqual(self.count("pager", "ThreadSanitizer", sanitizers="address"), (1, True))

    def test_a_whole_program_that_skips_is_judged_by_its_output(self):
        reason = "the client is not part of memx"
        self.assertEqual(self.count("outside_client", reason, whole=True), (0, False))
        self.assertEqual(self.count("outside_client", "tired", whole=True), (1, True))

    def test_a_model_may_be_missing_without_a_hub(self):
        counted = self.count("python", "cannot download a/b: offline", HF_HUB_OFFLINE="1")
        self.assertEqual(counted, (0, False))
