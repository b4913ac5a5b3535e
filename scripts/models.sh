# shellcheck shell=bash
# Models for ./dev demo and ./dev bench. Each function prints the path of a safetensors file.

# shellcheck disable=SC2034 # ./dev uses it.
readonly DEFAULT_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct

# download_model HUB_NAME. A subshell, so that the trap is its own.
download_model() (
  local file=$CACHE_DIR/models/${1//\//--}.safetensors
  if [[ ! -f $file ]]; then
    local url=${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/model.safetensors
    mkdir -p "${file%/*}" && partial=$(mktemp "$file.XXXXXX") || exit
    trap 'rm -f "$partial"' EXIT
    say "downloading $url"
    local progress=--no-progress-meter
    [[ ! -t 2 ]] || progress=--progress-bar
    curl --fail --location "$progress" --connect-timeout 10 --speed-limit 1024 --speed-time 30 \
      --retry 2 --output "$partial" "$url" || exit
    # A captive portal answers with a page of its own, which must not stay in the cache.
    if [[ $(head -c 9 "$partial" | tail -c 1 | tr -d '\0') != '{' ]]; then
      say "$url did not answer with a safetensors file"
      exit 1
    fi
    sync "$partial" && mv "$partial" "$file" || exit
  fi
  echo "$file"
)

# find_model PATH_OR_HUB_NAME
find_model() {
  local path=$1 word='[[:alnum:]_][[:alnum:]_.-]*'
  [[ $path == /* ]] || path=$CALLER_DIR/$path
  if [[ -f $path ]]; then
    echo "$path"
  elif [[ $1 != *.safetensors && $1 =~ ^$word(/$word)?$ ]]; then
    download_model "$1" ||
      die "$1 is not a file, and no model.safetensors could be downloaded under that name"
  else
    die "$1 is neither a file nor a Hugging Face name"
  fi
}
