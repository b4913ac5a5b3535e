capsule_sources = files(
  'build.cpp',
  'capsule.cpp',
  'capsule_writer.cpp',
  'catalog.cpp',
  'duplicate_table.cpp',
  'extract.cpp',
  'file_map.cpp',
  'format.cpp',
  'frame_jobs.cpp',
  'image.cpp',
  'index_cache.cpp',
  'layer_order.cpp',
  'layout.cpp',
  'packing.cpp',
  'page_reader.cpp',
  'printable.cpp',
  'provenance.cpp',
  'stored_contents.cpp',
  'tensor.cpp',
  'verify.cpp',
)
subdir('source')
subdir('view')

capsule_needs = [core_dep, outside['nlohmann_json']]
capsule_dep = declare_dependency(
  link_with: static_library(
    'memx_capsule',
    capsule_sources,
    dependencies: capsule_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: capsule_needs,
)
