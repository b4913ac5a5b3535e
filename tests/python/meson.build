# A sanitized library cannot be loaded into an ordinary interpreter.
if get_option('b_sanitize') == 'none'
  test(
    'python',
    find_program(meson.project_source_root() / 'scripts/python.sh'),
    args: ['-m', 'pytest', '--junitxml', meson.project_build_root() / 'python.xml'],
    workdir: meson.project_source_root(),
    depends: [memx_lib, fake_cuda_lib, fake_kernel_lib, memx_capsule, memx_top, fake_nvml],
    priority: 1,
    timeout: 1800,
  )
endif
