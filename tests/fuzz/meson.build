# scripts/fuzz.sh builds these with clang. This only tells editors and clang-tidy their flags.
static_library(
  'fuzz_targets',
  files(
    'capsule_fuzz.cpp',
    'catalog_fuzz.cpp',
    'codecs_fuzz.cpp',
    'gguf_fuzz.cpp',
    'host_fuzz.cpp',
    'names_fuzz.cpp',
    'safetensors_fuzz.cpp',
    'settings_fuzz.cpp',
    'shard_index_fuzz.cpp',
    'target.cpp',
  ),
  dependencies: capsule_dep,
  build_by_default: false,
)
