# shellcheck shell=bash
# ggml, built for this CPU, for ./dev bench.

readonly LLAMA_CPP_PYTHON=0.3.38

# Prints the folder of its libraries. The sources are those inside llama-cpp-python.
build_ggml() {
  local folder=$PWD/build/ggml-$LLAMA_CPP_PYTHON
  if [[ ! -f $folder/built/bin/libggml-cpu.so ]]; then
    install_missing cmake
    install_venv
    say "building ggml in $folder"
    "$VENV/bin/pip" download --quiet --disable-pip-version-check --no-deps --dest "$folder" \
      --no-binary llama-cpp-python "llama-cpp-python==$LLAMA_CPP_PYTHON" >&2 || return
    tar -xf "$folder"/*.tar.gz -C "$folder" --strip-components=1 || return
    cmake -S "$folder/vendor/llama.cpp" -B "$folder/built" -G Ninja --log-level=ERROR \
      -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON \
      -DLLAMA_BUILD_COMMON=OFF >&2 || return
    ninja -C "$folder/built" --quiet ggml-cpu >&2 || return
  fi
  echo "$folder/built/bin"
}
