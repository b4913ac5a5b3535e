subdir('spill')
