# shellcheck shell=bash
# The Python environment of the tests and benchmarks, for ./dev.

readonly VENV=build/venv

# install_requirements FILE
install_requirements() {
  local installed=$VENV/${1##*/}
  ! cmp -s "$1" "$installed" || return 0
  install_missing git python3-dev python3-venv
  say "installing $1 into $VENV"
  [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check -r "$1" >&2
  cp "$1" "$installed"
}

# PyPI's PyTorch brings several GB of CUDA libraries that nothing here needs. To do without them,
# set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU builds.
install_venv() { install_requirements scripts/venv-requirements.txt; }

install_peers() {
  install_venv
  install_requirements scripts/peer-requirements.txt
}
