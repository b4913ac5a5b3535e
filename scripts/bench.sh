# shellcheck shell=bash
# ./dev bench. Standard output has only figures, since the page of figures is made from it.

readonly BENCH_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct

# bench_script NAME ARGUMENT...
bench_script() {
  install_peers
  run_python "$PWD/bench/python/$1.py" "${@:2}"
}

build_cpp_benchmarks() {
  build bench/memx-{bench,guard-bench,lock-bench,footprint} \
    tools/memx-capsule/memx-capsule tools/memx-top/memx-top >&2
}

bench_cpp() {
  build_cpp_benchmarks
  local model
  if [[ -n ${MEMX_BENCH_MODEL:-} ]]; then
    say "using MEMX_BENCH_MODEL=$MEMX_BENCH_MODEL"
  elif model=$(download_model "$DEFAULT_MODEL"); then
    export MEMX_BENCH_MODEL=$model
  else
    say "could not download $DEFAULT_MODEL; running without real weights"
  fi
  local folder=$PWD/build/dev/bench
  (cd "$CALLER_DIR" && "$folder/memx-guard-bench" "$@" && "$folder/memx-lock-bench" "$@" &&
    "$folder/memx-bench" "$@")
}

bench_peers() {
  build bench/libmemx_bench.so >&2
  # Peers that allocate their output get huge pages too.
  GLIBC_TUNABLES=glibc.malloc.hugetlb=1 bench_script peers "$@"
}

bench_scaling() {
  build bench/memx-scaling tools/memx-capsule/memx-capsule examples/decode_layers >&2
  local model
  model=$(download_model "$DEFAULT_MODEL") || die "could not download $DEFAULT_MODEL"
  build/dev/tools/memx-capsule/memx-capsule build "$model" -o build/scaling.memx --force \
    --bf16 packed
  build/dev/bench/memx-scaling build/scaling.memx "$@"
  build/dev/examples/decode_layers build/scaling.memx
}

# bench_with_llama_cpp SCRIPT ARGUMENT...
bench_with_llama_cpp() {
  local model programs
  model=$(download_model "$BENCH_MODEL") || die "could not download $BENCH_MODEL"
  programs=$(build_llama_cpp) || die "could not build llama.cpp"
  build_launcher >&2
  build bench/libllama_meter.so >&2
  bench_script "$1" "$programs" "$model" "${@:2}"
}

bench() {
  local part
  case ${1:-} in
    page | mixture | conversations | workers) bench_script "$@" ;;
    python) bench_script tokens "${@:2}" ;;
    ram) bench_script ram_bench ;;
    llama) bench_with_llama_cpp llama_run "${@:2}" ;;
    ggml) bench_with_llama_cpp ggml_product ;;
    costs)
      build_cpp_benchmarks
      bench_script costs
      ;;
    peers | scaling | cpp) "bench_$1" "${@:2}" ;;
    "")
      for part in python mixture conversations workers llama ggml peers ram cpp scaling; do
        bench "$part"
      done
      ;;
    -*) bench_cpp "$@" ;;
    *) die "there is no benchmark \"$1\"; ./dev help lists them" ;;
  esac
}
