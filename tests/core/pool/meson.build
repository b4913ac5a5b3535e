suites += {'pool': {'sources': files('pool_test.cpp'), 'dependencies': [core_dep]}}
