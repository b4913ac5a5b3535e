subdir('memx-capsule')
subdir('memx-top')
