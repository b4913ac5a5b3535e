#!/usr/bin/env bash
# Runs build/venv's Python with the package in python/ and the library in build/dev.
# It builds and installs nothing; ./dev python does that first.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
export MEMX_LIBRARY=$root/build/dev/lib/libmemx_runtime.so
export PATH=$root/build/dev/tools/memx-capsule:$root/build/dev/tools/memx-top:$root/build/venv/bin:$PATH
exec "$root/build/venv/bin/python" "$@"
