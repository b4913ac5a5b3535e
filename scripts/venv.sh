# shellcheck shell=bash
# The Python environment of the tests and benchmarks, for ./dev.

readonly VENV=build/venv

# PyPI's PyTorch brings several GB of CUDA libraries that nothing here needs. To do without them,
# set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU builds.
install_venv() {
  local wanted=scripts/venv-requirements.txt
  ! cmp -s "$wanted" "$VENV/requirements.txt" || return 0
  install_missing git python3-dev python3-venv
  say "installing $wanted into $VENV"
  [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check -r "$wanted" >&2
  cp "$wanted" "$VENV/requirements.txt"
}
