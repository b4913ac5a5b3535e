# The libraries that memx stands on: pkg-config's name -> the package of Debian and Ubuntu.
packages = {
  'CLI11': 'libcli11-dev',
  'fmt': 'libfmt-dev',
  'liblz4': 'liblz4-dev',
  'liburing': 'liburing-dev',
  'libxxhash': 'libxxhash-dev',
  'libzstd': 'libzstd-dev',
  'ncursesw': 'libncurses-dev',
  'nlohmann_json': 'nlohmann-json3-dev',
}
self_contained = get_option('self_contained')

if not find_program('pkg-config', native: true, required: false).found()
  error('memx needs pkg-config to find its libraries. On Debian or Ubuntu: apt install pkg-config')
endif

# All are looked for before failing, so that one message names everything there is to install.
outside = {}
missing_names = []
missing_packages = []
foreach name, package : packages
  found = dependency(name, required: false, static: self_contained and name != 'fmt')
  outside += {name: found}
  if not found.found()
    missing_names += name
    missing_packages += package
  endif
endforeach
if missing_names.length() > 0
  error(
    'memx needs the development files of @0@. On Debian or Ubuntu: apt install @1@'.format(
      ', '.join(missing_names),
      ' '.join(missing_packages),
    ),
  )
endif

# The packages whose code ends up in the binaries, and whose notices must therefore go with them.
linked_in = []
if self_contained
  foreach name, package : packages
    linked_in += package
  endforeach
  linked_in += 'libstdc++-@0@-dev'.format(cxx.version().split('.')[0])

  # libgcc_s stays shared: glibc loads it to cancel a thread, and two unwinders cannot share a stack.
  add_project_link_arguments(
    '-static-libstdc++',
    '-Wl,--exclude-libs,libstdc++.a',
    '-Wl,--gc-sections',
    language: 'cpp',
  )

  fmt_headers = outside['fmt'].partial_dependency(compile_args: true)
  fmt_code = static_library(
    'fmt',
    'fmt.cpp',
    cpp_args: ['-fkeep-inline-functions', '-ffunction-sections'],
    dependencies: fmt_headers,
    gnu_symbol_visibility: 'hidden',
  )
  outside += {'fmt': declare_dependency(link_with: fmt_code, dependencies: fmt_headers)}
endif
