// Charts of a run's progress, by step.
#pragma once

#include "report/history.h"
#include "report/html.h"

namespace plait::report {

Html loss_chart(const History& history);
Html throughput_chart(const History& history, double forecast_tokens_per_second);

}  // namespace plait::report
