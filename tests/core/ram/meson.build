suites += {'block_cache': {'sources': files('block_cache_test.cpp'), 'dependencies': [core_dep]}}
