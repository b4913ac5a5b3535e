project(
  'memx',
  ['c', 'cpp'],
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=c11',
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=2',
  ],
)

cxx = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion', language: ['c', 'cpp'])
add_project_arguments('-DMEMX_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')
root_include = include_directories('.')

# Layers, lowest first. A file includes only its own layer or a lower one.
subdir('core')
subdir('capsule')
subdir('uffd')
subdir('guard')
subdir('gpu')
subdir('lib')
subdir('tools')

if get_option('python')
  subdir('python')
endif

if get_option('developer')
  subdir('examples')
  subdir('tests')
  subdir('bench')
endif
