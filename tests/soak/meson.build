soak = executable(
  'soak',
  files('audit.cpp', 'block.cpp', 'child.cpp', 'ledger.cpp', 'main.cpp', 'worker.cpp', 'world.cpp'),
  # The library's own objects, since it does not export the audit.
  objects: memx_lib.extract_all_objects(recursive: false),
  include_directories: public_include,
  link_args: lib_wrap_args,
  dependencies: [gpu_dep, support_dep],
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
    env: {'TSAN_OPTIONS': tsan_options_with_pager},
  )
endforeach
