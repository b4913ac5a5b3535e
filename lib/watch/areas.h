#pragma once

#include "lib/watch/map_survey.h"

namespace memx {

/// The VBARs, models and contexts that there are now, with what the survey last found of them, and
/// the totals that follow from them. If the block has no room for all, the smallest are left out.
watch::Figures gather_areas(const MapSurvey& survey);

}  // namespace memx
