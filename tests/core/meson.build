subdir('codec')
subdir('host')
subdir('pool')
subdir('ram')
