lib_sources += files('areas.cpp', 'listed_model.cpp', 'survey.cpp')
