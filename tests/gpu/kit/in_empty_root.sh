#!/usr/bin/env bash
# Runs the kit on the fake driver, where there is only glibc and a Python with its packages.
# Usage, in a mount namespace of its own: in_empty_root.sh EMPTY_FOLDER KIT PYTHON LIBRARY...
set -euo pipefail
readonly root=$1 kit=$2 python=$3
shift 3

share() {
  mkdir -p "$root${2:-$1}"
  mount --rbind "$1" "$root${2:-$1}"
}

mkdir -p "$root"/{driver,lib,tmp,var/tmp}
for folder in /dev /proc /sys; do share "$folder"; done
share "$kit" /kit
# The environment that holds the packages of build/venv.
share "$(<build/venv/shared)"
while IFS= read -r folder; do share "$folder"; done < <(
  "$python" -c 'import os, sys; print(sys.prefix, os.path.dirname(os.__file__), sep="\n")'
)
interpreter=$(readlink "${python}3")
cp --parents -L "$interpreter" "$(patchelf --print-interpreter "$interpreter")" "$root"
cp --parents -L "$@" "$root"
if find "$root"/{lib,usr} -name 'lib*' 2>/dev/null | grep -E 'lib(fmt|lz4|numa|stdc|uring|xxhash)'; then
  echo "the root is not empty of what the kit has to bring" >&2
  exit 1
fi

cp build/dev/tests/gpu/{fake/libcuda.so.1,decode/libfake_decode_kernel.so} "$root/driver"
patchelf --set-rpath /driver:/kit/memx "$root"/driver/*.so*
cp tests/gpu/kit/sitecustomize.py tests/python/mirrored_gpu.py "$root/driver"

inside() { env -i USER=test HOME=/tmp PYTHONDONTWRITEBYTECODE=1 "$(command -v chroot)" "$root" "$@"; }
# Without the driver first, which would load the kit's libraries for them.
for program in "$kit"/memx/memx-*; do inside "/kit/memx/${program##*/}" --help &>/dev/null || (($? != 127)); done
inside "$python" -c '
import os, sys
fake = "/driver/libfake_decode_kernel.so"
os.environ.update(LD_PRELOAD=fake, MEMX_TEST_FAKE_KERNEL=fake, PYTHONPATH="/driver", OMP_NUM_THREADS="1")
os.execv(sys.executable, [sys.executable, "/kit/run", "--small", "--report", "/tmp/report.txt"])
' && status=0 || status=$?

# These need a PyTorch that has a card, and their failure must not keep the later ones from running.
grep -qx 'FAILED: graphs, dense-speed, experts-speed, allocator' "$root/tmp/report.txt"
grep -q '^== cpu: passed' "$root/tmp/report.txt"
((status == 1))
[[ -z $(ls -A "$root/var/tmp") ]]
