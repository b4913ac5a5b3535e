# shellcheck shell=bash
# ./dev test-guest: boots Debian's Linux 6.1 in QEMU, and has it run tests/guest/checks.sh.

readonly GUEST_PACKAGES=(e2fsprogs qemu-system-x86)
readonly GUEST_LOGS=build/dev/guest-logs

# fill_guest_root FOLDER DEBIAN_FOLDER PROGRAM...
fill_guest_root() {
  local root=$1 debian=$2 library
  shift 2
  mkdir -p "$root"/{bin,dev,etc,lib,lib64,models,proc,small,sys,tmp,var/tmp}
  cp "$debian/bin/busybox" "$@" "$root/bin"
  cp tests/guest/{init,checks}.sh "$root"
  cp /lib64/ld-linux-x86-64.so.2 "$root/lib64"
  libraries_of "$@" | while IFS= read -r library; do
    cp "$library" "$root/lib"
  done
  build/dev/tests/guest/make_models "$root/models"
}

# add_llama_cpp FOLDER: with a model of three times the memory that checks.sh gives it.
add_llama_cpp() {
  local root=$1 library
  install_llama_cpp
  install_venv
  build_launcher
  cp "$LLAMA_CPP/llama-completion" build/dev/tools/memx-run/memx-run "$root/bin"
  cp build/dev/lib/libmemx_preload.so "$root/lib"
  libraries_of "$LLAMA_CPP/llama-completion" | while IFS= read -r library; do
    cp "$library" "$root/lib"
  done
  "$VENV/bin/python" -B bench/python/llama_models.py "$root/models/llama.gguf" 24
}

# make_disk FILE SIZE OPTION...
make_disk() {
  PATH=$PATH:/usr/sbin:/sbin mke2fs -q -t ext4 -b 4096 -m 0 "${@:3}" "$1" "$2" >/dev/null
}

# boot_guest KERNEL SCRATCH FORM SECONDS NODES: prints what the checks print. Node n has CPU n.
boot_guest() {
  local kernel=$1 scratch=${2//,/,,} form=$3 seconds=$4 nodes=$5 node disk
  # Emulated, so that it needs no privilege. An old CPU, since AVX2 and ERMS are slow to emulate.
  local machine=(-accel 'tcg,thread=multi' -cpu Nehalem -smp "$nodes,sockets=$nodes" -m 2G)
  for ((node = 0; node < nodes; node++)); do
    machine+=(-object "memory-backend-ram,id=node$node,size=$((2048 / nodes))M"
      -numa "node,memdev=node$node,cpus=$node")
  done
  # NVMe is the one disk driver that is built into this kernel.
  machine+=(-device 'nvme,serial=memx')
  for disk in root small; do
    machine+=(-drive "file=$scratch/$disk.img,id=$disk,format=raw,if=none,cache=unsafe"
      -device "nvme-ns,drive=$disk")
  done
  # A kernel warning fails the run. Balancing would move pages, and hide where memx put them.
  local options=(console=ttyS0 quiet oops=panic panic_on_warn=1 panic=-1 numa_balancing=disable
    mitigations=off no_timer_check root=/dev/nvme0n1 rootwait rw init=/init.sh -- "$form")
  timeout --foreground "$seconds" qemu-system-x86_64 -nodefaults -display none -no-reboot \
    "${machine[@]}" -serial "file:$GUEST_LOGS/$form-kernel.txt" -serial stdio \
    -kernel "$kernel" -append "${options[*]}" </dev/null
}

# run_guest KERNEL SCRATCH FORM SECONDS NODES
run_guest() {
  local form=$3 seconds=$4
  boot_guest "$@" | tee "$GUEST_LOGS/$form-checks.txt" ||
    say "QEMU failed, or was stopped after $seconds seconds"
  if ! grep -qx 'all checks passed' "$GUEST_LOGS/$form-checks.txt"; then
    tail -n 40 "$GUEST_LOGS/$form-kernel.txt" >&2
    die "the guest's checks failed; its output and its kernel's are in $GUEST_LOGS"
  fi
}

# test_guest [short|server|llama]. A subshell, so that the trap is its own.
test_guest() (
  local form=${1:-full} seconds=3600 debian scratch
  local programs=(tests/guest/guest_test tools/memx-capsule/memx-capsule)
  case $#:$form in
    0:full) programs+=(tests/pager_test tests/soak/soak) ;;
    1:short | 1:server | 1:llama) seconds=900 ;;
    *) die "test-guest takes \"short\", \"server\", \"llama\" or nothing" ;;
  esac
  [[ $(uname -m) == x86_64 ]] || die "the guest runs this machine's build, which has to be x86-64"
  install_missing "${GUEST_PACKAGES[@]}"
  debian=$(unpack_debian guest amd64 '@(linux-image-*|busybox-static_*)' \
    linux-image-cloud-amd64 busybox-static)
  build tests/guest/make_models "${programs[@]}"

  scratch=$(mktemp -d "$CACHE_DIR/guest.XXXXXX")
  # shellcheck disable=SC2064 # The variable is gone when the trap runs.
  trap "rm -rf $(printf %q "$scratch")" EXIT
  fill_guest_root "$scratch/root" "$debian" "${programs[@]/#/build/dev/}"
  [[ $form == short || $form == server ]] || add_llama_cpp "$scratch/root"
  make_disk "$scratch/root.img" 3G -d "$scratch/root"
  make_disk "$scratch/small.img" 20M -O ^has_journal
  rm -r "$scratch/root"

  mkdir -p "$GUEST_LOGS"
  [[ $form == server ]] || run_guest "$debian"/boot/vmlinuz-* "$scratch" "$form" "$seconds" 2
  [[ $form == short || $form == llama ]] || run_guest "$debian"/boot/vmlinuz-* "$scratch" server "$seconds" 8
)
