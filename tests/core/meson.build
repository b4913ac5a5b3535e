subdir('codec')
subdir('host')
subdir('pool')
