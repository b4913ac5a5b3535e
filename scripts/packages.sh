# shellcheck shell=bash
# System packages, for ./dev.

readonly BUILD_PACKAGES=(
  binutils ca-certificates ccache curl g++ gcc meson ninja-build pkg-config python3
  libbenchmark-dev libcli11-dev libfmt-dev libgmock-dev libgtest-dev liblz4-dev
  librapidcheck-dev liburing-dev libxxhash-dev libzstd-dev nlohmann-json3-dev
  libncurses-dev
)
readonly LINT_PACKAGES=(git python3-venv shellcheck)
# Versions differ in how they format and in what they find. The sources follow this one.
readonly PREFERRED_LLVM=22

installed() { dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed; }

apt_get() {
  local run=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
  if ((EUID == 0)); then
    "${run[@]}" "$@" >&2
  elif command -v sudo >/dev/null; then
    sudo "${run[@]}" "$@" >&2
  else
    say "this needs root, and there is no sudo: apt-get $*"
    return 1
  fi
}

lists_updated=false
update_lists() {
  # One unreachable source fails the update, though the packages may come from another.
  $lists_updated || apt_get update || say "could not update apt's lists; going on with what it has"
  lists_updated=true
}

install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu; assuming that you have the likes of: $*"
    return
  fi
  local package missing=()
  for package; do installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  say "installing ${missing[*]}"
  update_lists
  apt_get install -y --no-install-recommends "${missing[@]}" ||
    die "could not install ${missing[*]}"
}

install_build_packages() { install_missing "${BUILD_PACKAGES[@]}"; }

# After install_venv. The package with promtool may also start a server, so it is only unpacked.
install_test_tools() {
  install_missing cmake tmux
  local promtool=$PWD/$VENV/bin/promtool folder
  if [[ -x $promtool ]] || command -v promtool >/dev/null; then return; fi
  say "unpacking promtool into $VENV"
  folder=$(mktemp -d)
  download_promtool() {
    (cd "$folder" && { apt-get -q download promtool || apt-get -q download prometheus; }) &>/dev/null
  }
  if { download_promtool || { update_lists && download_promtool; }; } &&
    dpkg-deb --fsys-tarfile "$folder"/*.deb | tar -x -C "$folder" ./usr/bin/promtool; then
    mv "$folder/usr/bin/promtool" "$promtool"
  else
    say "could not get promtool; the test that needs it will be skipped"
  fi
  rm -rf "$folder"
}

# Sets llvm to the preferred version if apt has it, and to apt's newest if not.
choose_llvm() {
  local remembered=build/llvm-version versions
  if command -v "clang-tidy-$PREFERRED_LLVM" >/dev/null; then
    llvm=$PREFERRED_LLVM
  elif [[ -s $remembered ]]; then
    llvm=$(<"$remembered")
  else
    update_lists
    versions=$(apt-cache search --names-only '^clang-tidy-[0-9]+$' | grep -oP '^clang-tidy-\K\d+') ||
      die "apt has no clang-tidy"
    llvm=$(grep -x "$PREFERRED_LLVM" <<<"$versions" || sort -n <<<"$versions" | tail -n 1)
    mkdir -p build
    echo "$llvm" >"$remembered"
  fi
}

install_lint_packages() {
  choose_llvm
  install_missing "${LINT_PACKAGES[@]}" "clang-$llvm" "clang-format-$llvm" "clang-tidy-$llvm"
}
