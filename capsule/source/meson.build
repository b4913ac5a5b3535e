capsule_sources += files(
  'safetensors.cpp',
  'source.cpp',
)
