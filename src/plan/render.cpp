#include "plan/render.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "plan/flags.h"
#include "plan/units.h"

namespace plait {
namespace {

using Cells = std::vector<std::string>;

std::string duration(double seconds) { return readable(seconds, Quantity::seconds); }
std::string size(Bytes bytes) { return readable(static_cast<double>(bytes), Quantity::bytes); }
std::string amount(double number) { return readable(number, Quantity::count); }

// Pads every column but the last, and leaves out those that have only a heading.
std::string aligned(const std::vector<Cells>& rows) {
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < rows[0].size(); ++column) {
    const auto width = [&](const Cells& row) { return row[column].size(); };
    if (std::all_of(rows.begin() + 1, rows.end(),
                    [&](const Cells& row) { return width(row) == 0; })) {
      continue;
    }
    const std::size_t widest = width(std::ranges::max(rows, {}, width));
    for (std::size_t row = 0; row < rows.size(); ++row) {
      lines[row] += text("{:<{}}  ", rows[row][column], widest);
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return join(lines, "\n") + "\n";
}

Cells figure_names() {
  return {"step", "tokens/s", "of peak", "memory", "total", "cost", "limited by"};
}

Cells figures_of(const RunPlan& plan) {
  return {duration(plan.step.seconds),
          amount(plan.tokens_per_second),
          text("{:.0f}%", 100 * plan.share_of_peak),
          size(plan.fullest.total()),
          plan.total_seconds ? duration(*plan.total_seconds) : "",
          plan.cost ? amount(*plan.cost) : "",
          plan.limit};
}

std::array<std::pair<const char*, Bytes>, 8> kinds_of(const Footprint& footprint) {
  return {{{"weights", footprint.weights},
           {"gradients", footprint.gradients},
           {"optimizer", footprint.optimizer},
           {"activations", footprint.activations},
           {"buffers", footprint.buffers + footprint.gaps},
           {"scratch", footprint.scratch},
           {"process", footprint.process},
           {"other ranks", footprint.other_ranks}}};
}

std::string memory_line(const RunPlan& plan) {
  Cells parts;
  for (const auto& [name, bytes] : kinds_of(plan.fullest)) {
    if (bytes > 0) parts.push_back(text("{} {}", name, size(bytes)));
  }
  const Bytes away = plan.fullest.offloaded;
  return text("The fullest rank holds {} of {}: {}{}.\n", size(plan.fullest.total()),
              size(plan.budget), join(parts, ", "),
              away > 0 ? text("; it offloads {}", size(away)) : "");
}

std::string rows_line(const RunPlan& plan) {
  Cells counts;
  for (const std::int64_t rows : plan.replica_rows) counts.push_back(std::to_string(rows));
  if (counts.empty()) return "";
  return text("The replicas take {} rows of each batch.\n", join(counts, ", "));
}

std::string no_fit(const PlanAnswer& answer) {
  const RunPlan& nearest = answer.plans[0];
  const bool looks_equal = size(nearest.fullest.total()) == size(nearest.budget);
  const std::string need =
      nearest.fullest.total() > nearest.budget
          ? text("needs {}{} on a rank that has {}", looks_equal ? "just over " : "",
                 size(nearest.fullest.total()), size(nearest.budget))
          : text("offloads {} a rank, more than the {} holds", size(nearest.fullest.offloaded),
                 nearest.strategy.offload_target == OffloadTarget::host ? "host's memory" : "disk");
  return text("no plan fits {}: the nearest {}; {}", answer.cluster, need, answer.advice);
}

nlohmann::ordered_json json_of(const RunPlan& plan, const PlanAnswer& answer) {
  nlohmann::ordered_json json = {{"flags", plan.flags},
                                 {"step_seconds", plan.step.seconds},
                                 {"peak_bytes", plan.peak_bytes},
                                 {"fits", plan.fits},
                                 {"cluster", answer.cluster},
                                 {"precision", name_of(answer.precision)},
                                 {"tokens_per_second", plan.tokens_per_second},
                                 {"share_of_peak", plan.share_of_peak},
                                 {"limit", plan.limit}};
  for (const auto& [name, bytes] : kinds_of(plan.fullest)) json["memory"][name] = bytes;
  json["offloaded_bytes"] = plan.fullest.offloaded;
  if (plan.total_seconds) json["total_seconds"] = *plan.total_seconds;
  if (plan.cost) json["cost"] = *plan.cost;
  if (!plan.replica_rows.empty()) json["replica_rows"] = plan.replica_rows;
  if (!plan.order.empty()) json["order"] = to_text(plan.order);
  return json;
}

}  // namespace

std::string plan_table(const PlanAnswer& answer, std::string_view command) {
  std::vector<Cells> rows = {figure_names()};
  rows[0].emplace_back("flags");
  for (const RunPlan& plan : answer.plans) {
    rows.emplace_back(figures_of(plan)).push_back(short_flags(plan));
  }

  const RunPlan& best = answer.plans[0];
  const std::string table = aligned(rows) + "\n" + memory_line(best) + rows_line(best);
  if (!best.fits) return text("{}\n\n{}", no_fit(answer), table);
  const std::string note = answer.suggestion.empty() ? "" : text("Note: {}.\n", answer.suggestion);
  const std::int64_t used = std::ssize(best.peak_bytes);
  return text("Plans for {}{} in {}, best first:\n\n{}{}\n{} {}\n",
              used < answer.devices ? text("{} of the devices of ", used) : "", answer.cluster,
              name_of(answer.precision), table, note, command, all_flags(best));
}

std::string refusal_table(const PlanAnswer& answer) {
  std::string lines =
      no_fit(answer) + text("\nA rank of the nearest, {}, holds:", short_flags(answer.plans[0]));
  for (const auto& [name, bytes] : kinds_of(answer.plans[0].fullest)) {
    if (bytes > 0) lines += text("\n  {:13}{:>9}", name, size(bytes));
  }
  return lines;
}

std::string cluster_table(std::span<const PlanAnswer> answers) {
  std::vector<Cells> rows = {{""}};
  for (const std::string& name : figure_names()) rows.push_back({name});
  rows.push_back({"precision"});

  std::string notes;
  for (const PlanAnswer& answer : answers) {
    const RunPlan& best = answer.plans[0];
    Cells column = figures_of(best);
    if (!best.fits) {
      std::ranges::fill(column, "");
      column[0] = "does not fit";
    }
    column.emplace_back(name_of(answer.precision));
    rows[0].push_back(answer.cluster);
    for (std::size_t row = 0; row < column.size(); ++row) rows[row + 1].push_back(column[row]);
    notes +=
        best.fits ? text("{}: {}\n", answer.cluster, short_flags(best)) : no_fit(answer) + "\n";
  }
  std::erase_if(rows, [](const Cells& row) {
    return std::all_of(row.begin() + 1, row.end(),
                       [](const std::string& cell) { return cell.empty(); });
  });
  return aligned(rows) + "\n" + notes;
}

std::string which_and_why(const PlanAnswer& answer) {
  const RunPlan& best = answer.plans[0];
  if (!best.fits) return no_fit(answer);

  const auto rival = std::ranges::find_if(
      answer.plans, [&](const RunPlan& plan) { return plan.strategy.mesh != best.strategy.mesh; });
  std::string why = answer.candidates > 1 ? "the fastest that fits" : "as given";
  if (rival != answer.plans.end()) {
    why += text(" ({} would take {:.0f}% longer)", short_flags(*rival),
                100 * ((rival->step.seconds / best.step.seconds) - 1));
  }
  return text("{}, {}: about {} a step in {} a rank, limited by {}", short_flags(best), why,
              duration(best.step.seconds), size(best.fullest.total()), best.limit);
}

std::string plans_json(std::span<const PlanAnswer> answers) {
  std::vector<std::pair<const RunPlan*, const PlanAnswer*>> all;
  nlohmann::ordered_json json = {{"plans", nlohmann::json::array()}};
  for (const PlanAnswer& answer : answers) {
    for (const RunPlan& plan : answer.plans) all.emplace_back(&plan, &answer);
    if (!answer.advice.empty()) json["advice"][answer.cluster] = answer.advice;
    if (!answer.suggestion.empty()) json["suggestion"][answer.cluster] = answer.suggestion;
  }
  std::ranges::stable_sort(all, {}, [](const auto& entry) {
    return std::pair(!entry.first->fits, entry.first->step.seconds);
  });
  for (const auto& [plan, answer] : all) json["plans"].push_back(json_of(*plan, *answer));
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace plait
