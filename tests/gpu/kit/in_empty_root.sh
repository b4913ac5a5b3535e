#!/usr/bin/env bash
# Runs the kit on the fake driver, where there is only glibc and a Python with its packages.
# Usage: in_empty_root.sh EMPTY_FOLDER KIT VENV
set -euo pipefail
readonly root=$1 kit=$2 venv=$3

mkdir "$root/driver"
cp -r "$kit" "$root/kit"
cp build/dev/tests/gpu/{fake/libcuda.so.1,decode/libfake_decode_kernel.so} "$root/driver"
patchelf --set-rpath /driver:/kit/memx "$root"/driver/*.so*
cp tests/gpu/kit/sitecustomize.py tests/python/mirrored_gpu.py "$root/driver"

# The file names the environment that holds the packages.
inside() { scripts/empty_root.sh "$root" "$venv" "$(<"$venv/shared")" -- "$@"; }
# Without the driver first, which would load the kit's libraries for them.
for program in "$kit"/memx/memx-*; do inside "/kit/memx/${program##*/}" --help &>/dev/null || (($? != 127)); done
# It has mount points, if the checkout is in /var/tmp.
there_before=$(ls -A "$root/var/tmp")
inside python -c '
import os, sys
fake = "/driver/libfake_decode_kernel.so"
os.environ.update(LD_PRELOAD=fake, MEMX_TEST_FAKE_KERNEL=fake, PYTHONPATH="/driver", OMP_NUM_THREADS="1")
os.execv(sys.executable, [sys.executable, "/kit/run", "--small", "--report", "/tmp/report.txt"])
' && status=0 || status=$?

# These need a PyTorch that has a card, and their failure must not keep the later ones from running.
grep -qx 'FAILED: graphs, dense-speed, experts-speed, allocator' "$root/tmp/report.txt"
grep -q '^== cpu: passed' "$root/tmp/report.txt"
((status == 1))
[[ $(ls -A "$root/var/tmp") == "$there_before" ]]
