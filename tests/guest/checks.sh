# shellcheck shell=dash
# What runs in the guest. Usage: checks.sh short|full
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

# memx starts once in a process, so each of these gets its own.
check_tests() { check "$1${MEMX_FAULTS:+ with $MEMX_FAULTS}" gtest guest_test "$1"; }

echo "Linux $(uname -r), nodes $(cat /sys/devices/system/node/online)"
check_tests 'OldKernel.*'
check_tests 'TwoNodes.*'
check_tests 'FullDisk.*'
check_tests 'MemoryLimit.KillsAProcessThatUsesPlainMemory'
check_tests 'MemoryLimit.OneProcessReadsACapsule'
[ "$1" = full ] || exit $failed

check_tests 'MemoryLimit.FourProcessesReadACapsule'
check_tests 'MemoryLimit.FourProcessesReadASafetensorsFile'
check_tests 'MemoryLimit.FourProcessesWriteAndReadBack'
check "the pager's tests" gtest pager_test '*/copy'
check 'a soak' soak 10
check 'a soak as nobody' su nobody -c 'soak 10'
exit $failed
