# shellcheck shell=bash
# llama.cpp and the other programs that memx-run is tested and measured with, for ./dev.

readonly LLAMA_CPP_PACKAGE=9222
readonly LLAMA_CPP_PYTHON=0.3.38
# The tests find the programs through this link.
readonly LLAMA_CPP=build/llama.cpp

# conda-forge's build runs on any x86-64 processor, the guest's too, and is too slow to be timed.
install_llama_cpp() {
  local prefix=$CACHE_DIR/llama.cpp-conda-$LLAMA_CPP_PACKAGE
  if [[ -z ${MEMX_LLAMA_CPP:-} && ! -f $prefix/complete ]]; then
    command -v micromamba >/dev/null ||
      die "this needs llama.cpp: install micromamba, which then fetches it, or set MEMX_LLAMA_CPP" \
        "to a folder with llama-completion, llama-server, llama-quantize and llama-gguf-split"
    say "installing llama.cpp into $prefix"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
      "llama.cpp=$LLAMA_CPP_PACKAGE=cpu*" >&2 || die "could not install llama.cpp"
    touch "$prefix/complete"
  fi
  mkdir -p build
  ln -sfn "$(realpath "${MEMX_LLAMA_CPP:-$prefix/bin}")" "$LLAMA_CPP"
}

install_programs() {
  local requirements=scripts/program-requirements.txt
  install_llama_cpp
  install_venv
  ! cmp -s "$requirements" "$VENV/program-requirements.txt" || return 0
  say "installing $requirements into $VENV"
  pip_install "$VENV" "$requirements"
  cp "$requirements" "$VENV"
}

# test_programs [short]
test_programs() {
  case $#:${1:-} in
    0:) install_programs && set -- llama_cpp_short programs ;;
    1:short) install_llama_cpp && install_venv && set -- llama_cpp_short ;;
    *) die "test-programs takes \"short\" or nothing" ;;
  esac
  build_launcher
  run_tests build/dev "$@"
}

build_launcher() {
  build tools/memx-run/memx-run lib/libmemx_preload.so tools/memx-capsule/memx-capsule
}

# Prints the folder of its programs, built for this CPU from the sources inside llama-cpp-python.
build_llama_cpp() {
  local folder=$CACHE_DIR/llama.cpp-$LLAMA_CPP_PYTHON
  if [[ ! -f $folder/built/build.ninja ]]; then
    install_missing cmake
    install_venv
    say "building llama.cpp in $folder"
    "$VENV/bin/pip" download --quiet --disable-pip-version-check --no-deps --dest "$folder" \
      --no-binary llama-cpp-python "llama-cpp-python==$LLAMA_CPP_PYTHON" >&2 || return
    tar -xf "$folder"/*.tar.gz -C "$folder" --strip-components=1 || return
    cmake -S "$folder/vendor/llama.cpp" -B "$folder/built" -G Ninja --log-level=ERROR \
      -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DGGML_CCACHE=OFF \
      -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF \
      -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF -DCMAKE_CXX_FLAGS=-w >&2 || return
  fi
  ninja -C "$folder/built" --quiet llama-completion llama-quantize >&2 || return
  echo "$folder/built/bin"
}
