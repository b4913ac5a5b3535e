lib_sources = files(
  'allocation.cpp',
  'boundary.cpp',
  'model.cpp',
  'model_calls.cpp',
  'multiply_calls.cpp',
  'process.cpp',
  'process_calls.cpp',
  'product.cpp',
  'publisher.cpp',
  'ram_calls.cpp',
  'team.cpp',
  'writer_calls.cpp',
)
subdir('gpu')
subdir('preload')
subdir('run')
subdir('runtime')
subdir('watch')

public_include = include_directories('include')
export_map = meson.current_source_dir() / 'exports.map'
lib_link_args = [
  # The pager's threads and fork hooks outlive any dlclose.
  '-Wl,-z,nodelete',
  # Processes share pages only if their libraries have the same hash.
  '-Wl,--build-id',
  # The library's own calls must be bound before the guard redefines the C library's functions.
  '-Wl,-z,now',
  '-Wl,--version-script=' + export_map,
  '-Wl,--wrap=_Znwm,--wrap=_ZnwmSt11align_val_t',
]

memx_lib = shared_library(
  'memx_runtime',
  lib_sources,
  include_directories: public_include,
  dependencies: [gpu_dep, guard_dep],
  link_args: lib_link_args,
  link_depends: export_map,
  version: meson.project_version(),
  install: true,
)
memx_dep = declare_dependency(link_with: memx_lib, include_directories: public_include)

# What memx-run puts into every process. It loads the library, which lies beside it, only for a model.
preload_options = ['b_sanitize=none']
preload_needs = cxx.find_library('dl', required: false)
memx_preload = shared_library(
  'memx_preload',
  preload_sources,
  include_directories: root_include,
  cpp_args: [
    '-fno-exceptions',
    '-U_FORTIFY_SOURCE',
    '-DMEMX_RUNTIME="libmemx_runtime.so.@0@"'.format(meson.project_version().split('.')[0]),
  ],
  dependencies: preload_needs,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: preload_options,
  install: true,
)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
subdir('cmake')
import('pkgconfig').generate(
  memx_lib,
  name: 'memx',
  description: 'Tensors larger than memory, through ordinary pointers',
)
