embed_kernel = find_program('embed.sh')
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('gpu_kernel'))

# A toolkit often refuses the machine's g++, and that must not stop a build that did not ask for it.
with_nvcc = []
if nvcc.found()
  trial = run_command(embed_kernel, '/dev/null', nvcc, check: get_option('gpu_kernel').enabled())
  if trial.returncode() == 0
    with_nvcc = [nvcc]
  else
    warning('nvcc cannot compile the decode kernel, so the CPU will decode:\n' + trial.stderr())
  endif
endif
summary('GPU decode kernel', with_nvcc.length() > 0, bool_yn: true)

gpu_sources += [
  files('batch.cpp', 'launcher.cpp'),
  custom_target(
    'kernel_ptx',
    output: 'kernel_ptx.cpp',
    command: [embed_kernel, '@OUTPUT@'] + with_nvcc,
    depend_files: files('job.h', 'kernel.cu', 'page_decoder.h', 'page_writer.h', 'shared_page.h'),
  ),
]
