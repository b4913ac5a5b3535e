# shellcheck shell=bash
# shellcheck disable=SC2154 # install_lint_packages sets llvm.
# ./dev lint and ./dev format.

readonly PYTHON_TOOLS=build/lint-venv
readonly RUFF=("$PYTHON_TOOLS/bin/ruff" --config scripts/ruff.toml)
readonly C_FILES=('*.c' '*.cpp' '*.h' '*.hpp')
readonly PYTHON_TESTS=(':!tests/' ':!*/tests/*')

# with_files PATHSPEC... -- COMMAND...: runs the command on the files that match, new ones too.
with_files() {
  local patterns=() file files=()
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  while IFS= read -r -d '' file; do
    [[ ! -f $file ]] || files+=("$file")
  done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  ((${#files[@]} == 0)) || "$@" "${files[@]}"
}

install_linters() {
  install_lint_packages
  git rev-parse --git-dir >/dev/null || die "the list of sources comes from git; use a clone"
  if ! cmp -s scripts/requirements.txt "$PYTHON_TOOLS/requirements.txt"; then
    python3 -m venv --clear "$PYTHON_TOOLS"
    "$PYTHON_TOOLS/bin/pip" install --quiet --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt "$PYTHON_TOOLS"
  fi
  ((llvm == PREFERRED_LLVM)) || say "using LLVM $llvm, which may disagree with $PREFERRED_LLVM"
}

# Two types of one name would otherwise meet only in the linker, which silently mixes them up.
compile_together() {
  printf '#include "%s"\n' "$@" | g++ -std=c++20 -fsyntax-only -I. -Ilib/include -x c++ -
}

# Every check runs, so that one pass shows all there is to mend.
lint() {
  install_linters
  install_venv
  local failed=()
  check() {
    say "$1"
    "${@:2}" || failed+=("$1")
  }
  check script-tests env MEMX_TEST_LLVM="$llvm" \
    python3 -B -m unittest discover --quiet -s scripts/tests -t scripts
  check layers python3 scripts/check_layers.py .
  check imports python3 scripts/check_imports.py python
  check headers with_files 'core/*.h' 'capsule/*.h' 'uffd/*.h' 'guard/*.h' 'gpu/*.h' 'lib/*.h' \
    'lib/*.hpp' ':!core/codec/kernel_loops.h' ':!core/multiply/avx512_blocks.h' \
    ':!core/multiply/cursors.h' ':!core/multiply/row_loops.h' -- compile_together
  check shellcheck with_files dev .ci/run '*.sh' -- shellcheck --external-sources
  check ruff with_files '*.py' -- "${RUFF[@]}" check --quiet
  check ruff-format with_files '*.py' -- "${RUFF[@]}" format --quiet --diff
  check mypy with_files '*.py' "${PYTHON_TESTS[@]}" -- \
    env MYPYPATH=python "$PYTHON_TOOLS/bin/mypy" --strict --python-executable "$VENV/bin/python"
  check clang-format with_files "${C_FILES[@]}" -- "clang-format-$llvm" --dry-run --Werror
  check clang-tidy with_files '*.c' '*.cpp' -- \
    python3 scripts/tidy.py --llvm "$llvm" --build build/dev --cache "$CACHE_DIR/clang-tidy"
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
  say "lint passed"
}

format() {
  install_linters
  with_files "${C_FILES[@]}" -- "clang-format-$llvm" -i
  with_files '*.py' -- "${RUFF[@]}" format --quiet
}
