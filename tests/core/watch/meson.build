suites += {'watch': {'sources': files('block_test.cpp', 'placements_test.cpp'), 'dependencies': [core_dep]}}
