# The library's own objects, with one more export.
audited_lib = shared_library(
  'memx_audited',
  'audit.cpp',
  objects: memx_lib.extract_all_objects(recursive: false),
  dependencies: [gpu_dep, guard_dep],
  link_args: lib_link_args,
  link_depends: export_map,
)

soak = executable(
  'soak',
  files(
    'block.cpp',
    'child.cpp',
    'habits.cpp',
    'ledger.cpp',
    'main.cpp',
    'neighbours.cpp',
    'worker.cpp',
    'world.cpp',
  ),
  include_directories: public_include,
  link_with: audited_lib,
  dependencies: [capsule_dep, support_dep],
  override_options: ['optimization=1'],
)

# ThreadSanitizer cannot see write protection, which orders the evictions of all but uffd-move.
soak_backends = ['uffd-move']
if get_option('b_sanitize') != 'thread'
  soak_backends += ['uffd-copy', 'signal', 'signal-copy']
endif
foreach backend : soak_backends
  test(
    'soak_' + backend,
    soak,
    args: ['3', backend, '20261225'],
    timeout: 600,
    env: {'TSAN_OPTIONS': tsan_options},
  )
endforeach
