lib_sources += files(
  'capsule_tree.cpp',
  'mappings.cpp',
  'plain_files.cpp',
  'reporter.cpp',
  'services.cpp',
  'stand_ins.cpp',
)
