subdir('memx-capsule')
subdir('memx-top')
subdir('memx-gpu-check')
