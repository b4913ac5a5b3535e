"""A remembered result of clang-tidy must never hide a finding."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LLVM = os.environ.get("MEMX_TEST_LLVM", "22")
SETTINGS = "Checks: '-*,modernize-use-nullptr'\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"
FINDING = "int* pointer = 0;"
SOURCE = f"""#include <a.h>
#if defined(BAD) || __has_include(<optional.h>)
{FINDING}
#endif
#ifdef __clang_analyzer__
#include <analyzed.h>
#endif
typedef int Number;
"""


class Tidy(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name).resolve()
        self.root = self.scratch / "one clone"
        self.write(".clang-tidy", SETTINGS)
        self.write("a.cpp", SOURCE)
        self.write("late r/a.h", "int* excused = 0;  // NOLINT\n")
        self.write("late r/analyzed.h", "")
        self.assertEqual(self.run_tidy(), "clean")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def run_tidy(self, flags=("",), source="a.cpp", keep=100):
        entries = [
            {
                "directory": str(self.root / "build"),
                "command": f"ccache c++ -I../early '-I../late r' {each} -MD -o a.o -c ../a.cpp",
                "file": "../a.cpp",
            }
            for each in flags
        ]
        self.write("build/compile_commands.json", json.dumps(entries))
        done = subprocess.run(
            [sys.executable, Path(__file__).resolve().parents[1] / "tidy.py", f"--llvm={LLVM}"]
            + ["--build=build", f"--cache={self.scratch}/cache", f"--keep={keep}", source],
            cwd=self.root,
            env=os.environ | {"PATH": f"{self.scratch}/bin:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.stderr, "")
        counts = done.stdout.splitlines()[-1].split(", ")
        (outcome,) = [count[2:] for count in counts if count.startswith("1 ")]
        self.assertEqual(done.returncode, int(outcome == "failed"))
        self.assertEqual("error:" in done.stdout, outcome == "failed")
        return outcome

    def wrap_clang_tidy(self, before):
        real = shutil.which(f"clang-tidy-{LLVM}")
        self.write(f"../bin/clang-tidy-{LLVM}", f'#!/bin/sh\n{before}\nexec {real} "$@"\n')
        (self.scratch / f"bin/clang-tidy-{LLVM}").chmod(0o755)

    def test_a_clone_in_another_folder_gains(self):
        self.root = self.root.rename(self.scratch / "another")
        self.assertEqual(self.run_tidy(), "remembered")

    def test_a_finding_is_reported_every_time(self):
        self.write("a.cpp", FINDING)
        self.assertEqual([self.run_tidy(), self.run_tidy()], ["failed"] * 2)

    def test_a_comment_in_a_header_counts(self):
        self.write("late r/a.h", "int* excused = 0;  // no lint\n")
        self.assertEqual(self.run_tidy(), "failed")

    def test_a_header_that_hides_another_counts(self):
        self.write("early/a.h", FINDING)
        self.assertEqual(self.run_tidy(), "failed")

    def test_a_header_that_is_only_asked_for_counts(self):
        self.write("early/optional.h", "")
        self.assertEqual(self.run_tidy(), "failed")

    def test_a_header_that_only_clang_tidy_reads_counts(self):
        self.write("late r/analyzed.h", FINDING)
        self.assertEqual(self.run_tidy(), "failed")

    def test_a_missing_header_fails(self):
        (self.root / "late r/a.h").unlink()
        self.assertEqual(self.run_tidy(), "failed")

    def test_the_flags_of_every_compilation_count(self):
        for flags in (["-DBAD"], ["", "-DBAD"], ["-DBAD", ""]):
            self.assertEqual(self.run_tidy(flags), "failed")

    def test_the_settings_count_also_beside_a_header(self):
        self.write("late r/.clang-tidy", SETTINGS)
        self.assertEqual(self.run_tidy(), "clean")
        self.write(".clang-tidy", SETTINGS.replace("nullptr", "using"))
        self.assertEqual(self.run_tidy(), "failed")

    def test_another_clang_tidy_checks_again(self):
        self.wrap_clang_tidy("")
        self.assertEqual([self.run_tidy(), self.run_tidy()], ["clean", "remembered"])

    def test_a_file_that_is_edited_during_the_check_is_not_remembered(self):
        self.wrap_clang_tidy('[ "$1" = --version ] || [ ! -f mended ] || mv mended a.cpp')
        self.write("mended", "")
        for outcome in ("clean", "failed"):
            self.write("a.cpp", FINDING)
            self.assertEqual(self.run_tidy(), outcome)

    def test_nothing_is_remembered_when_the_flags_are_unknown(self):
        self.write("b.cpp", "")
        self.assertEqual([self.run_tidy(source="b.cpp") for _ in range(2)], ["clean"] * 2)
        self.write(".clang-tidy", SETTINGS + "ExtraArgs: [-DMORE]\n")
        self.assertEqual([self.run_tidy(), self.run_tidy()], ["clean"] * 2)

    def test_the_results_that_were_used_last_are_kept(self):
        outcomes = [self.run_tidy([flag], keep=2) for flag in ("-DA", "", "-DB", "", "-DA")]
        self.assertEqual(outcomes, ["clean", "remembered", "clean", "remembered", "clean"])
        self.assertEqual(len(list((self.scratch / "cache").iterdir())), 2)
