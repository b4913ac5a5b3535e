# shellcheck shell=dash
# What runs in the guest. Usage: checks.sh short|full|server|llama
failed=0

# check NAME COMMAND...: prints one line, and the command's output only if it fails.
check() {
  local name=$1 start outcome=ok
  shift
  start=$(date +%s)
  "$@" >/tmp/output 2>&1 || { outcome=FAILED failed=1 && cat /tmp/output; }
  printf '%-6s %4d s  %s\n' "$outcome" $(($(date +%s) - start)) "$name"
  sed -n 's/^note: /               /p' /tmp/output
}

# gtest PROGRAM FILTER: fails also if a test is skipped, or none matches.
# shellcheck disable=SC2317 # check() calls it.
gtest() {
  timeout 1200 "$1" --gtest_color=no --gtest_filter="$2" &&
    grep -q '^\[  PASSED  \] [1-9]' /tmp/output && ! grep -q '^\[  SKIPPED \]' /tmp/output
}

# check_tests BACKEND FILTER. memx starts once in a process, so each call gets its own.
check_tests() {
  [ "$1" = auto ] || export MEMX_FAULTS="$1"
  check "$2 ($1)" gtest guest_test "$2"
  unset MEMX_FAULTS
}

with_few_mappings() {
  local usual
  usual=$(cat /proc/sys/vm/max_map_count)
  echo 1000 >/proc/sys/vm/max_map_count || failed=1
  "$@"
  echo "$usual" >/proc/sys/vm/max_map_count
}

# The kernel keeps some of this limit back for root and for other processes.
with_strict_overcommit() {
  echo 400000 >/proc/sys/vm/overcommit_kbytes || failed=1
  echo 2 >/proc/sys/vm/overcommit_memory || failed=1
  "$@"
  echo 0 >/proc/sys/vm/overcommit_memory
}

# memx-run has no settings, and the report only shows that it was at work.
# shellcheck disable=SC2317 # check() calls it.
llama_cpp_under_a_limit() {
  local group=/sys/fs/cgroup/llama model=/models/llama.gguf limit=$((128 << 20))
  # The saved state has the tokens and the KV cache. llama.cpp may lose the end of what it prints.
  set -- llama-completion -m "$model" -p a -n 4 -c 256 -b 16 --seed 1 --ignore-eos -no-cnv \
    --no-warmup --prompt-cache-all --prompt-cache
  [ "$(stat -c %s "$model")" -ge $((3 * limit)) ] && "$@" /tmp/expected || return
  # Or its pages would be there already, and charged to another group.
  echo 3 >/proc/sys/vm/drop_caches
  mkdir "$group" && echo "$limit" >"$group/memory.max" || return
  (echo 0 >"$group/cgroup.procs" && exec memx-run --report -- "$@" /tmp/paged) || return
  echo "note: peak $(($(cat "$group/memory.peak") >> 20)) MiB of $((limit >> 20)) MiB"
  sed -n 's/^  peak  */note: memx took /p' /tmp/output
  grep -q "^  managed  $model" /tmp/output && grep -qx 'oom 0' "$group/memory.events" &&
    [ -s /tmp/expected ] && cmp /tmp/expected /tmp/paged
}

echo "Linux $(uname -r), nodes $(cat /sys/devices/system/node/online)"
if [ "$1" = server ]; then
  check_tests auto 'Server.*'
  check_tests signal 'Server.*:-*Quota*'
  exit $failed
fi

[ "$1" = short ] || check 'llama.cpp runs a model of three times memory.max' llama_cpp_under_a_limit
[ "$1" != llama ] || exit $failed

check_tests auto 'OldKernel.*'
check_tests auto 'TwoNodes.*'
check_tests auto 'FullDisk.*'
check_tests auto MemoryLimit.KillsAProcessThatUsesPlainMemory
check_tests auto MemoryLimit.OneProcessReadsACapsule
check_tests auto MemoryLimit.OneProcessReadsInAContainer
check_tests auto MemoryLimit.FourProcessesReadACapsule
check_tests auto 'MemoryLimit.WorkersShare*'
check_tests auto MemoryLimit.FourProcessesWriteToWhatTheyShare
check_tests auto 'MemoryLimit.WithTheDiskFullAWriter*'
with_strict_overcommit check_tests uffd-copy 'StrictOvercommit.Userfaultfd*'
with_strict_overcommit check 'doctor names strict overcommit' \
  sh -c 'memx-capsule doctor >/tmp/doctor && grep "^missing.*vm.overcommit_memory=2" /tmp/doctor'
[ "$1" = full ] || exit $failed

check_tests auto 'MemoryLimit.FourProcesses*:-*ReadACapsule:*TheyShare'
check_tests auto MemoryLimit.WithTheDiskFullFourWritersEndBySigbus
check_tests signal 'MemoryLimit.WorkersShare*'
check_tests signal MemoryLimit.FourProcessesWriteAndReadBack
check_tests signal MemoryLimit.WithTheDiskFullFourWritersEndBySigbus
check_tests signal 'OldKernel.RaisesSigbus*'
check_tests signal 'TwoNodes.*'
check_tests signal 'FullDisk.*'
check "the pager's tests (uffd-copy)" gtest pager_test '*/copy'
# The one that is left out needs userfaultfd, and would be skipped.
check "the pager's tests (signal)" gtest pager_test '*/signal-*DiscardingBehindItsBack*'
check 'a soak' soak 10
check 'a soak as nobody' su nobody -c 'soak 10'
with_strict_overcommit check_tests auto 'StrictOvercommit.AModel*'
with_few_mappings check_tests signal 'FewMappings.*'
with_few_mappings check 'a soak with few mappings (signal)' soak 10 signal
exit $failed
