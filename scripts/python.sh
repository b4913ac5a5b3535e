#!/usr/bin/env bash
# Runs build/venv's Python with the package in python/ and the library in build/dev.
# MEMX_TEST_VENV names another environment. It builds and installs nothing; ./dev python does that first.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
venv=${MEMX_TEST_VENV:-$root/build/venv}
export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH}
export MEMX_LIBRARY=$root/build/dev/lib/libmemx_runtime.so
export PATH=$root/build/dev/tools/memx-capsule:$root/build/dev/tools/memx-top:$venv/bin:$PATH
exec "$venv/bin/python" "$@"
