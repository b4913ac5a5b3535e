#!/usr/bin/env bash
# Runs a command in a root file system that has only glibc, one virtual environment and its Python.
# ROOT keeps what is put there, before or by the command. Each FOLDER is shared at its own path.
# Usage: empty_root.sh ROOT VENV [FOLDER...] -- [NAME=VALUE...] COMMAND...
set -euo pipefail
if [[ $1 != --unshared ]]; then
  exec unshare --map-root-user --mount "$0" --unshared "$@"
fi
readonly root=$2 venv=$3
shift 3

share() {
  mkdir -p "$root$1"
  mount --rbind "$1" "$root$1"
}

python_says() { "$venv/bin/python" -c "import os, sysconfig; print($1)"; }

mkdir -p "$root"/{tmp,var/tmp}
for folder in /dev /proc /sys "$venv" "$(python_says 'os.path.dirname(os.__file__)')"; do
  share "$folder"
done
while [[ $1 != -- ]]; do
  share "$1"
  shift
done
shift

interpreter=$(find "$venv/bin" -name 'python*' -lname '/*' -printf '%l')
modules=$(python_says 'sysconfig.get_config_var("DESTSHARED")')
# Without the terminal's libraries, which memx-top has to bring.
mapfile -t libraries < <(ldd "$interpreter" "$modules"/*.so | grep -oP '/\S+(?= \(0x)' |
  grep -Ev '/lib(ncurses|panel|tinfo)' | sort -u)
glibc=$(dirname "$(ldd "$interpreter" | grep -oP '/\S+/libc\.so\S+')")
cp --parents --dereference --update "$interpreter" "${libraries[@]}" \
  "$glibc"/lib{dl.so.2,pthread.so.0,rt.so.1,util.so.1} "$root"
if printf '%s\n' "${libraries[@]}" | grep -E '/lib(fmt|lz4|stdc|uring|xxhash)'; then
  echo "this Python needs libraries that memx has to bring, so the root is not empty" >&2
  exit 1
fi

variables=(USER=test HOME=/tmp PATH="$venv/bin" PYTHONDONTWRITEBYTECODE=1)
while [[ $1 == *=* ]]; do
  variables+=("$1")
  shift
done
exec env -i "${variables[@]}" "$(PATH=$PATH:/usr/sbin command -v chroot)" "$root" "$@"
