capsule_sources = files(
  'build.cpp',
  'capsule.cpp',
  'capsule_writer.cpp',
  'catalog.cpp',
  'extract.cpp',
  'format.cpp',
  'image.cpp',
  'index_cache.cpp',
  'layer_order.cpp',
  'layout.cpp',
  'page_reader.cpp',
  'printable.cpp',
  'tensor.cpp',
  'verify.cpp',
)
subdir('io')
subdir('source')

capsule_needs = [core_dep, dependency('liburing'), dependency('nlohmann_json')]
capsule_dep = declare_dependency(
  link_with: static_library(
    'memx_capsule',
    capsule_sources,
    dependencies: capsule_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: capsule_needs,
)
