# Declared here because the demo needs it before bench/ is read.
bench_support_dep = declare_dependency(
  link_with: static_library(
    'memx_bench_support',
    files('../bench/support/direct_reader.cpp', '../bench/support/read_bytes.cpp'),
    dependencies: capsule_dep,
  ),
  dependencies: capsule_dep,
)

executable('read_model', 'read_model.c', dependencies: memx_dep)
demo = executable('demo', 'demo.cpp', dependencies: [memx_dep, bench_support_dep])
demo_multiply = executable(
  'demo_multiply',
  'demo_multiply.cpp',
  dependencies: [memx_dep, capsule_dep],
)
executable(
  'generate_model',
  files('generate_model.cpp', '../tests/support/weights.cpp'),
  dependencies: core_dep,
)
test('kv_cache_example', executable('kv_cache', 'kv_cache.c', dependencies: memx_dep))
decode_layers = executable(
  'decode_layers',
  'decode_layers.c',
  dependencies: [memx_dep, dependency('threads'), cxx.find_library('m')],
)
