# shellcheck shell=bash
# ./dev test-cross: builds for aarch64, and runs the tests of the formats and kernels under qemu-user.

readonly CROSS_PACKAGES=(g++-aarch64-linux-gnu qemu-user)
# qemu-user has no userfaultfd, io_uring or seccomp, so the pager's suites would prove nothing.
readonly CROSS_SUITES=(codec multiply capsule)

# Prints the folder. The C and C++ libraries are left out: they have to be the compiler's.
unpack_sysroot() {
  local package libraries=()
  for package in "${BUILD_PACKAGES[@]}"; do
    [[ $package != *-dev ]] || libraries+=("$package")
  done
  unpack_debian sysroot arm64 '!(libc6*|libc-*|libgcc*|libstdc++*|linux-libc-*)' "${libraries[@]}"
}

test_cross() {
  (($# == 0)) || die "test-cross takes no arguments"
  install_missing "${CROSS_PACKAGES[@]}"
  local folder=build/aarch64 sysroot constants programs=("${CROSS_SUITES[@]/#/tests/}")
  sysroot=$(unpack_sysroot)
  constants=$(printf "[constants]\nsysroot = '%s'" "$sysroot")
  # meson reads cross files only once, and the sysroot changes with the list of packages.
  if [[ $(cat "$folder/sysroot.ini" 2>/dev/null) != "$constants" ]]; then
    rm -rf "$folder"
    mkdir -p "$folder"
    echo "$constants" >"$folder/sysroot.ini"
  fi
  configure "$folder" -Dwerror=true --cross-file "$folder/sysroot.ini" \
    --cross-file scripts/aarch64.ini
  ninja -C "$folder" "${programs[@]/%/_test}"
  run_tests "$folder" "${CROSS_SUITES[@]}"
}
