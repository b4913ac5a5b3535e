subdir('memx-capsule')
