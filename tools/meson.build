subdir('memx-capsule')
subdir('memx-run')
subdir('memx-top')
subdir('memx-gpu-check')
