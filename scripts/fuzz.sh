# shellcheck shell=bash
# shellcheck disable=SC2154 # choose_llvm sets llvm.
# ./dev fuzz: the targets in tests/fuzz, under libFuzzer with ASan and UBSan.

readonly FUZZ_DIR=build/fuzz
# What reads untrusted bytes, and so is built again with instrumentation. Whatever else these need
# comes from the ordinary build, which saves most of the time.
readonly FUZZED_SOURCES=(
  capsule/{capsule,catalog,format,index_cache,layer_order,layout,page_reader,printable,tensor}.cpp
  core/io/page_batch.cpp
  capsule/source/{contents,gguf,json_reader,kind,part_name,placement,safetensors,shard_index}.cpp
  core/codec/{decoder,general,kernels_portable,packed,plane_decoder,sparse,tiers}.cpp
  core/host/{cgroups,memory_facts,settings}.cpp
  core/text.cpp
  tests/fuzz/target.cpp
)
readonly UNFUZZED_LIBRARIES=(capsule/libmemx_capsule.a core/libmemx_core.a)
# Inputs in the short run: a few seconds' worth.
declare -rA FUZZ_RUNS=([capsule]=1000 [codecs]=1500 [host]=3000)
readonly USUAL_FUZZ_RUNS=20000

install_fuzz_packages() {
  choose_llvm
  install_missing "clang-$llvm"
  # Older releases have libFuzzer in the compiler's own packages.
  [[ -f $("clang++-$llvm" "-print-file-name=libclang_rt.fuzzer-$(uname -m).a") ]] ||
    install_missing "libclang-rt-$llvm-dev"
}

# print_fuzz_rules TARGET...
print_fuzz_rules() {
  local source target sources=("${FUZZED_SOURCES[@]}")
  case $(uname -m) in
    x86_64) sources+=(core/codec/kernels_avx{2,512}.cpp) ;;
    aarch64) sources+=(core/codec/kernels_neon.cpp) ;;
  esac
  cat <<END
builddir = $FUZZ_DIR
cxx = clang++-$llvm -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
flags = -std=c++20 -I. -O1 -gline-tables-only -w
rule compile
  description = Compiling \$in for fuzzing
  command = ccache \$cxx \$flags -MD -MF \$out.d -c \$in -o \$out
  depfile = \$out.d
rule link
  description = Linking \$out
  command = \$cxx \$in $(pkg-config --libs fmt liblz4 liburing libzstd) -o \$out
END
  local objects=()
  for source in "${sources[@]}"; do
    objects+=("$FUZZ_DIR/$source.o")
    echo "build ${objects[-1]}: compile $source"
  done
  for target; do
    echo "build $FUZZ_DIR/$target.o: compile tests/fuzz/${target}_fuzz.cpp"
    echo "build $FUZZ_DIR/$target-fuzz: link $FUZZ_DIR/$target.o ${objects[*]}" \
      "${UNFUZZED_LIBRARIES[@]/#/build/dev/}"
  done
}

# run_fuzzer TARGET CORPUS OPTION...: the limits on time and memory are part of what is tested.
run_fuzzer() {
  local target=$1 corpus=$2 log=$FUZZ_DIR/$1.log
  mkdir -p "$corpus"
  if UBSAN_OPTIONS=print_stacktrace=1 "$FUZZ_DIR/$target-fuzz" "${@:3}" -timeout=20 \
    -malloc_limit_mb=64 -artifact_prefix="$FUZZ_DIR/$target-" \
    "$corpus" "$FUZZ_DIR/seeds/$target" >"$log" 2>&1; then
    say "$target: $(sed -nE 's/^#([0-9]+)\s+DONE +cov: ([0-9]+).*/\1 inputs, \2 edges/p' "$log")"
  else
    tail -n 60 "$log" >&2
    die "$target failed; to repeat it, give $FUZZ_DIR/$target-fuzz the file named above"
  fi
}

# fuzz [SECONDS [TARGET...]]
fuzz() {
  local seconds=${1:-} targets=("${@:2}") all target
  [[ $seconds =~ ^([1-9][0-9]*)?$ ]] || die "fuzz takes a number of seconds, and then targets"
  mapfile -t all < <(basename -s _fuzz.cpp tests/fuzz/*_fuzz.cpp)
  ((${#targets[@]} > 0)) || targets=("${all[@]}")
  for target in "${targets[@]}"; do
    [[ " ${all[*]} " == *" $target "* ]] || die "there is no target \"$target\"; try: ${all[*]}"
  done

  build "${UNFUZZED_LIBRARIES[@]}"
  install_fuzz_packages
  mkdir -p "$FUZZ_DIR"
  print_fuzz_rules "${all[@]}" >"$FUZZ_DIR/build.ninja"
  ninja -f "$FUZZ_DIR/build.ninja" -j "$(nproc)"
  python3 -B tests/fuzz/seeds.py "$FUZZ_DIR/seeds"
  rm -rf "$FUZZ_DIR/short"
  for target in "${targets[@]}"; do
    if [[ -n $seconds ]]; then
      run_fuzzer "$target" "$FUZZ_DIR/corpus/$target" "-max_total_time=$seconds"
    else
      run_fuzzer "$target" "$FUZZ_DIR/short/$target" -seed=1 \
        "-runs=${FUZZ_RUNS[$target]:-$USUAL_FUZZ_RUNS}"
    fi
  done
}
