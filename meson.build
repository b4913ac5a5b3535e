project(
  'memx',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=c11',
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=2',
  ],
)

if not add_languages('c', 'cpp', native: false, required: false)
  error('memx needs a C and a C++ compiler. On Debian or Ubuntu: apt install g++')
endif
cxx = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion', language: ['c', 'cpp'])
add_project_arguments('-DMEMX_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')
root_include = include_directories('.')

subdir('outside')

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
