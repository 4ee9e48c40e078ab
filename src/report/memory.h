// The chart of the fullest rank's memory over a forecast step, by kind.
#pragma once

#include <span>

#include "report/chart.h"
#include "report/report.h"

namespace plait::report {

// `measured_peaks` are by rank, and may be missing.
Html memory_chart(const ReportSubject& subject, std::span<const double> measured_peaks,
                  const Scale& time);

}  // namespace plait::report
