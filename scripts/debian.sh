# shellcheck shell=bash
# Debian 12 packages that are unpacked into the cache and never installed: another kernel, and
# libraries for another CPU. apt runs on lists of its own, so the host's stay as they are.

readonly DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints the mirror that the host uses, unless another is named.
debian_mirror() {
  [[ -n ${MEMX_DEBIAN_MIRROR:-} ]] && echo "$MEMX_DEBIAN_MIRROR" && return
  update_lists
  # shellcheck disable=SC2016 # apt expands it.
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep .
}

# download_debian ARCHITECTURE FOLDER PACKAGE...: they and their needs go to FOLDER/archives.
download_debian() {
  local architecture=$1 folder=$2 mirror
  shift 2
  mirror=$(debian_mirror) || return
  mkdir -p "$folder"/{lists,archives}/partial "$folder/none"
  touch "$folder/status"
  echo "deb [signed-by=$DEBIAN_KEYRING] $mirror bookworm main" >"$folder/sources.list"
  # Read after the host's settings, whose proxies are wanted and whose hooks are not.
  cat >"$folder/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update;
#clear DPkg;
APT { Architecture "$architecture"; Architectures { "$architecture"; }; };
APT::Sandbox::User "$(id -un)";
Dir::State { lists "$folder/lists"; status "$folder/status"; extended_states "$folder/states"; };
Dir::Cache "$folder";
Dir::Cache::archives "$folder/archives";
Dir::Etc { sourcelist "$folder/sources.list"; sourceparts "$folder/none"; };
Dir::Etc { preferences "$folder/status"; preferencesparts "$folder/none"; };
END
  apt-get -qq -c "$folder/apt.conf" update --error-on=any &&
    apt-get -qq -c "$folder/apt.conf" install --download-only --no-install-recommends "$@"
}

# unpack_debian NAME ARCHITECTURE PATTERN PACKAGE...: prints a folder in which the packages and
# their dependencies are unpacked, as far as their files' names match the extended glob PATTERN.
# A subshell, so that the trap is its own.
unpack_debian() (
  local name=$1 architecture=$2 pattern=$3 folder work archive link
  folder=$CACHE_DIR/$name-$(echo "$*" | sha256sum | head -c 8)
  shift 3
  if [[ ! -d $folder ]]; then
    command -v apt-get >/dev/null || die "the $name comes from Debian's packages, which needs apt"
    install_missing debian-archive-keyring
    say "unpacking $* for $architecture into $folder"
    mkdir -p "$CACHE_DIR" && work=$(mktemp -d "$folder.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    download_debian "$architecture" "$work" "$@" >&2 ||
      die "could not download the $name; set MEMX_DEBIAN_MIRROR to the URL of a Debian mirror"
    for archive in "$work"/archives/*.deb; do
      # shellcheck disable=SC2053 # It is a pattern.
      [[ ${archive##*/} != $pattern ]] || dpkg-deb --extract "$archive" "$work/root" || exit
    done
    # Absolute links would lead to the host's files.
    while IFS= read -r -d '' link; do
      ln -sfnr "$work/root$(readlink "$link")" "$link" || exit
    done < <(find "$work/root" -lname '/*' -print0)
    # It appears whole or not at all. Another run may have been first.
    mv -T "$work/root" "$folder" 2>/dev/null || [[ -d $folder ]] || die "cannot create $folder"
  fi
  echo "$folder"
)
