# shellcheck shell=bash
# The Python environment of the tests and benchmarks, for ./dev. Its packages are gigabytes, so all
# checkouts share them; build/venv refers to them, and holds whatever is installed on top.

readonly VENV=build/venv
readonly SHARED_VENVS=$CACHE_DIR/venvs
readonly SHARED_VENV_IDLE_DAYS=14

# pip_install ENVIRONMENT REQUIREMENTS
pip_install() { "$1/bin/pip" install --quiet --disable-pip-version-check -r "$2" >&2; }

# packages_of ENVIRONMENT
packages_of() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# shared_venv_for REQUIREMENTS: prints a folder that is named after all that decides its contents.
shared_venv_for() {
  local key
  key=$({
    cat "$1"
    python3 -c 'import sys; print(sys.version, sys.base_prefix)'
    uname -m
    echo "${PIP_INDEX_URL:-} ${PIP_EXTRA_INDEX_URL:-}"
  } | sha256sum)
  echo "$SHARED_VENVS/${key:0:16}"
}

# fill_shared_venv FOLDER REQUIREMENTS. A subshell, so that the lock ends with it.
fill_shared_venv() (
  mkdir -p "$SHARED_VENVS"
  exec 9>"$SHARED_VENVS/lock"
  flock 9
  if [[ ! -f $1/complete ]]; then
    find "$SHARED_VENVS" -mindepth 1 -maxdepth 1 -type d -mtime "+$SHARED_VENV_IDLE_DAYS" \
      -exec rm -rf {} +
    say "installing $2 into $1"
    python3 -m venv --clear "$1" || exit
    pip_install "$1" "$2" || exit
  fi
  touch "$1/complete" "$1"
)

# PyPI's PyTorch brings several GB of CUDA libraries that nothing here needs. To do without them,
# set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU builds.
install_venv() {
  local requirements=scripts/venv-requirements.txt shared
  install_missing git python3-dev python3-venv
  shared=$(shared_venv_for "$requirements")
  fill_shared_venv "$shared" "$requirements"
  [[ $(cat "$VENV/shared" 2>/dev/null) != "$shared" ]] || return 0
  rm -rf "$VENV"
  python3 -m venv "$VENV"
  # Unlike a bare path, this also reads the .pth files that are there.
  python3 -c 'import sys; print(f"import site; site.addsitedir({sys.argv[1]!a})")' \
    "$(packages_of "$shared")" >"$(packages_of "$VENV")/shared.pth"
  echo "$shared" >"$VENV/shared"
}

install_peers() {
  local requirements=scripts/peer-requirements.txt
  install_venv
  ! cmp -s "$requirements" "$VENV/peer-requirements.txt" || return 0
  say "installing $requirements into $VENV"
  pip_install "$VENV" "$requirements"
  cp "$requirements" "$VENV"
}
