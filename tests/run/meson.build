# A sanitized library cannot be loaded into an ordinary program, nor behind a preloaded one.
if get_option('b_sanitize') == 'none'
  suites += {
    'run': {
      'sources': files('loading_test.cpp', 'mapping_test.cpp', 'stand_in_test.cpp'),
      # Not linked to the library, as the programs under memx-run are not.
      'dependencies': [
        capsule_dep,
        memx_dep.partial_dependency(includes: true),
        cxx.find_library('dl'),
      ],
      'depends': [memx_lib, memx_preload],
      'env': {'LD_PRELOAD': memx_preload.full_path()},
    },
  }

  # The slow ones need what `./dev test-programs` installs.
  foreach name, selection : {
    'launcher': ['tests/run/test_launcher.py'],
    'llama_cpp_short': ['tests/run/test_llama_cpp.py', '-m', 'not slow'],
    'programs': ['tests/run', '-m', 'slow'],
  }
    test(
      name,
      find_program(meson.project_source_root() / 'scripts/python.sh'),
      args: ['-m', 'pytest', selection, '--junitxml', meson.project_build_root() / name + '.xml'],
      workdir: meson.project_source_root(),
      depends: [memx_lib, memx_preload, memx_run, memx_capsule, memx_top],
      suite: name == 'launcher' ? '' : 'slow',
      timeout: 1800,
    )
  endforeach
endif
