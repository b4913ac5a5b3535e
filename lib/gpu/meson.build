lib_sources += files('device_calls.cpp', 'devices.cpp', 'vbar_calls.cpp')
lib_sources += files('feed_calls.cpp', 'torch_allocator.cpp')
