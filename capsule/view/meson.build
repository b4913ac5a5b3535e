capsule_sources += files(
  'file_on_disk.cpp',
  'file_view.cpp',
  'mappable_file.cpp',
  'packed_file.cpp',
  'splicer.cpp',
  'use_order.cpp',
)
