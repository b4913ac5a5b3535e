# shellcheck shell=bash
# ./dev wheel: one wheel for every supported Python, on any glibc as new as this machine's.

readonly WHEELS=build/dist

# Prints the folder of the programs that build and audit wheels.
wheel_tools() {
  local requirements=scripts/wheel-requirements.txt environment
  install_missing python3-venv
  environment=$(shared_venv_for "$requirements")
  fill_shared_venv "$environment" "$requirements" || die "could not install $requirements"
  echo "$environment/bin"
}

# A subshell, so that the PATH is its own.
make_wheel() (
  install_build_packages
  local tools drafts=build/wheel/drafts
  tools=$(wheel_tools)
  PATH=$tools:$PATH
  # ninja would not notice that a linked-in library has been updated.
  rm -rf "$WHEELS" build/wheel
  pip wheel --verbose --disable-pip-version-check --no-build-isolation --no-deps \
    --config-settings=build-dir=build/wheel --config-settings=setup-args=-Dself_contained=true \
    --wheel-dir "$drafts" . >&2
  # meson-python takes any binary for an extension of one Python. Ours is loaded with ctypes.
  wheel tags --remove --python-tag py3 --abi-tag none "$drafts"/*.whl >&2
  # This names the oldest glibc that has every symbol in use.
  auditwheel repair --strip --wheel-dir "$WHEELS" "$drafts"/*.whl
  say "made $(echo "$WHEELS"/*.whl)"
)

# test_wheel ARGUMENT...: those of pytest. MEMX_TEST_PYTHONS lists more interpreters, as PATH does.
test_wheel() {
  make_wheel
  install_venv
  install_test_tools
  # On a disk, as spill files have to be.
  TMPDIR=/var/tmp PYTHONPATH=tests/python MEMX_TEST_AUDITWHEEL=$(wheel_tools)/auditwheel \
    "$VENV/bin/python" -m pytest tests/install "$@"
}
