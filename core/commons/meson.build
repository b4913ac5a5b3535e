core_sources += files('chunk_views.cpp', 'commons.cpp', 'meeting.cpp', 'seat.cpp')
