// The chart of what each rank does in a step: the forecast above the measurement, on one time axis.
#pragma once

#include "report/chart.h"
#include "report/lanes.h"

namespace plait::report {

// For a plan, the trace is empty. Names a straggler, if there is one.
Html timeline_chart(const Lanes& forecast, const Trace& trace, const Mesh& mesh, const Scale& time);

}  // namespace plait::report
