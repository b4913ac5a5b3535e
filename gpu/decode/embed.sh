#!/bin/sh
# Writes the C++ file that defines kernel_ptx(). Without NVCC it holds no kernel.
# Usage: embed.sh OUTPUT [NVCC]
set -eu
output=$1
here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

: >"$scratch/kernel.ptx"
if [ $# -gt 1 ]; then
  "$2" -std=c++17 -arch=compute_75 -ptx -I"$here/../.." "$here/kernel.cu" -o "$scratch/new.ptx"
  # nvcc stamps its own PTX version, which older drivers refuse. 6.3 is the first that has sm_75,
  # and assembling the result proves that the kernel uses nothing newer.
  sed 's/^\.version .*/.version 6.3/' "$scratch/new.ptx" >"$scratch/kernel.ptx"
  "$2" -arch=sm_75 -cubin "$scratch/kernel.ptx" -o "$scratch/kernel.cubin"
fi

{
  echo '#include "gpu/decode/kernel_ptx.h"'
  printf 'const char* memx::gpu::decode::kernel_ptx() { return R"ptx('
  cat "$scratch/kernel.ptx"
  echo ')ptx"; }'
} >"$output"
