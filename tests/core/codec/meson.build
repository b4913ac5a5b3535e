suites += {
  'codec': {
    'sources': files(
      'bf16_to_fp16_test.cpp',
      'choice_test.cpp',
      'format_test.cpp',
      'packed_pages.cpp',
      'packed_test.cpp',
      'pages.cpp',
      'round_trip_test.cpp',
    ),
    'dependencies': [core_dep],
  },
}
