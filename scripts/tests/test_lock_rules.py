"""The lint must find a broken lock rule, with the project's own settings and headers."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LLVM = os.environ.get("MEMX_TEST_LLVM", "22")
ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """#include "uffd/table/lock.h"
using namespace memx;
PagerMutex mutex;
Mutex leaf;
int record MEMX_GUARDED;
int own MEMX_GUARDED_BY(leaf);
void change() MEMX_LOCKED;
void slow() MEMX_UNLOCKED;
"""
KEPT = [
    "Lock lock(mutex); change(); { const Unlocked unlocked(lock); slow(); } ++record;",
    "const MutexLock lock(leaf); { const MutexUnlock unlock(leaf); } ++own;",
]
BROKEN = [
    "++record;",
    "change();",
    "const Lock lock(mutex); slow();",
    "Lock lock(mutex); const Unlocked unlocked(lock); ++record;",
    "const Lock lock(mutex); ++own;",
    "const MutexLock lock(leaf); const MutexUnlock unlock(leaf); ++own;",
]


class LockRules(unittest.TestCase):
    def test_exactly_the_broken_rules_fail(self):
        bodies = KEPT + BROKEN
        text = PRELUDE + "".join(f"void f{n}() {{ {body} }}\n" for n, body in enumerate(bodies))
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(ROOT / ".clang-tidy", folder)
            Path(folder, "a.cpp").write_text(text)
            command = f"c++ -std=c++20 '-I{ROOT}' -c a.cpp"
            entry = {"directory": folder, "command": command, "file": "a.cpp"}
            Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
            done = subprocess.run(
                [sys.executable, ROOT / "scripts/tidy.py", f"--llvm={LLVM}"]
                + ["--build=.", "--cache=cache", "a.cpp"],
                cwd=folder,
                capture_output=True,
                text=True,
            )
        self.assertEqual(done.returncode, 1)
        findings = [line for line in done.stdout.splitlines() if "thread-safety" in line]
        lines = [int(finding.split(":")[1]) for finding in findings]
        self.assertEqual([bodies[line - 1 - PRELUDE.count("\n")] for line in lines], BROKEN)
