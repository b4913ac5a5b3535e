lib_sources += files('areas.cpp', 'listed_model.cpp', 'map_survey.cpp')
