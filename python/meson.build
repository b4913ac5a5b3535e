site_packages = import('python').find_installation().get_install_dir(pure: false)

install_subdir(
  'memx',
  install_dir: site_packages,
  install_tag: 'python-runtime',
  exclude_directories: [
    '__pycache__',
    '_cuda/__pycache__',
    '_hf/__pycache__',
    '_memory/__pycache__',
    '_native/__pycache__',
    '_torch/__pycache__',
    'runtime/__pycache__',
  ],
)
install_data('_memx_tools.py', install_dir: site_packages, install_tag: 'python-runtime')

foreach package : linked_in
  install_data(
    '/usr/share/doc' / package / 'copyright',
    rename: package + '.txt',
    install_dir: site_packages / 'memx/notices',
    install_tag: 'python-runtime',
  )
endforeach

# A wheel holds no symbolic links, so the library is linked once more, as one file named after its
# soname. An extension that links to memx then shares this copy, and with it the one budget.
carried_lib = shared_library(
  'memx_runtime',
  name_suffix: 'so.' + meson.project_version().split('.')[0],
  objects: memx_lib.extract_all_objects(recursive: true),
  dependencies: [gpu_dep, guard_dep],
  link_args: lib_link_args,
  link_depends: export_map,
  install: true,
  install_dir: site_packages / 'memx',
  install_tag: 'python-runtime',
)

executable(
  'memx-capsule',
  objects: memx_capsule.extract_all_objects(recursive: true),
  dependencies: uffd_dep,
  link_with: carried_lib,
  install: true,
  install_dir: site_packages / 'memx',
  install_rpath: '$ORIGIN',
  install_tag: 'python-runtime',
)

executable(
  'memx-gpu-check',
  objects: memx_gpu_check.extract_all_objects(recursive: true),
  dependencies: gpu_dep,
  install: true,
  install_dir: site_packages / 'memx',
  install_tag: 'python-runtime',
)

executable(
  'memx-top',
  objects: memx_top.extract_all_objects(recursive: true),
  dependencies: top_needs,
  install: true,
  install_dir: site_packages / 'memx',
  install_tag: 'python-runtime',
)

shared_library(
  'memx_preload',
  objects: memx_preload.extract_all_objects(recursive: true),
  dependencies: preload_needs,
  install: true,
  install_dir: site_packages / 'memx',
  install_tag: 'python-runtime',
)

executable(
  'memx-run',
  objects: memx_run.extract_all_objects(recursive: true),
  dependencies: capsule_dep,
  install: true,
  install_dir: site_packages / 'memx',
  install_tag: 'python-runtime',
)
