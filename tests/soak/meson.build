soak = executable(
  'soak',
  files('block.cpp', 'child.cpp', 'habits.cpp', 'ledger.cpp', 'main.cpp', 'worker.cpp', 'world.cpp'),
  dependencies: [memx_dep, capsule_dep, support_dep],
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
