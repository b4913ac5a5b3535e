# shellcheck shell=bash
# ./dev gpu-kit: a folder that checks and measures memx on a machine that has nothing of ours.

readonly KIT=build/gpu-kit
readonly KIT_PROGRAMS=(tools/memx-capsule/memx-capsule tools/memx-gpu-check/memx-gpu-check
  bench/memx-scaling)
readonly MOST_KIT_MIB=40

has_decode_kernel() { grep -q '\.entry' build/dev/gpu/decode/kernel_ptx.cpp; }

make_gpu_kit() {
  install_missing patchelf
  build "${KIT_PROGRAMS[@]}"
  has_decode_kernel ||
    die "this build has no decode kernel; install a CUDA toolkit that takes this g++, and delete build/dev"

  local library binaries programs=("${KIT_PROGRAMS[@]/#/build/dev/}")
  rm -rf "$KIT"
  mkdir -p "$KIT"
  cp -r python/memx bench/python/gpu_kit "$KIT"
  mv "$KIT/gpu_kit/run" "$KIT"
  find "$KIT" -name __pycache__ -prune -exec rm -r {} +

  cp "${programs[@]}" "$KIT/memx"
  # glibc belongs to the machine's loader, so it cannot be brought along.
  while IFS= read -r library; do
    cp "$library" "$KIT/memx"
  done < <(libraries_of "${programs[@]}" | grep -Ev '/lib(c|m|dl|rt|pthread)\.so')
  binaries=("$KIT"/memx/{memx-*,*.so.*})
  strip "${binaries[@]}"
  # shellcheck disable=SC2016 # The loader expands it.
  patchelf --set-rpath '$ORIGIN' "${binaries[@]}"

  local size
  size=$(du -sm "$KIT" | cut -f 1)
  ((size < MOST_KIT_MIB)) || die "$KIT has $size MiB, and must stay under $MOST_KIT_MIB"
  say "$KIT has $size MiB; copy it to the machine with the GPU, and start its \"run\" there"
}

# A subshell, so that the trap is its own.
test_gpu_kit() (
  make_gpu_kit
  build tests/gpu/decode/libfake_decode_kernel.so
  install_venv
  # On a disk, as the kit's models have to be.
  root=$(mktemp -d /var/tmp/memx-root.XXXXXX)
  trap 'rm -rf --one-file-system "$root"' EXIT
  tests/gpu/kit/in_empty_root.sh "$root" "$PWD/$KIT" "$PWD/$VENV" ||
    die "the kit failed in an empty root"
  say "the kit runs in an empty root"
)
