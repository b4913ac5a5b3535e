# A sanitized library cannot be loaded into an ordinary interpreter.
if get_option('b_sanitize') == 'none'
  foreach name, marks : {'python': 'not slow', 'python_slow': 'slow'}
    test(
      name,
      find_program(meson.project_source_root() / 'scripts/python.sh'),
      args: ['-m', 'pytest', '-m', marks, '--junitxml', meson.project_build_root() / name + '.xml'],
      workdir: meson.project_source_root(),
      depends: [memx_lib, fake_cuda_lib, fake_kernel_lib, memx_capsule, memx_top, fake_nvml],
      # PyTorch's idle threads would spin on the cores that the other suites need.
      env: {'OMP_WAIT_POLICY': 'passive'},
      suite: marks == 'slow' ? 'slow' : '',
      priority: 1,
      timeout: 1800,
    )
  endforeach
endif
