lib_sources += files('device_calls.cpp', 'devices.cpp', 'vbar_calls.cpp')
