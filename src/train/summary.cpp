#include "train/summary.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "models/freeze.h"
#include "models/imported.h"
#include "plan/render.h"
#include "train/adapter.h"
#include "train/batch_statistics.h"
#include "train/doctor/host.h"
#include "train/offload_folder.h"
#include "train/settings.h"
#include "train/sync/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

std::string word_for(const Job& job, std::string_view setting) {
  return join(find_setting(setting, "setting", "").print(job), " ");
}

std::string describe_model(const PreparedRun& run) {
  std::int64_t count = 0;
  std::int64_t trained = 0;
  std::vector<std::string> new_names;
  for (const Parameter& parameter : run.program.graph.parameters) {
    if (parameter.statistic) continue;
    count += parameter.count();
    trained += parameter.frozen ? 0 : parameter.count();
    const bool is_adapter =
        parameter.name.ends_with(lora_down) || parameter.name.ends_with(lora_up);
    if (run.weights && !run.weights->has(parameter) && !is_adapter)
      new_names.push_back(parameter.name);
  }

  std::string line = text("{} ({}), {}", *run.job.model,
                          run.inputs.data.corpus().facts.architecture, counted(count, "parameter"));
  if (run.job.from_scratch) line += ", from scratch";
  if (trained < count) {
    line += text(", of which {} trains {}", has_lora(run.job) ? "LoRA" : "this run",
                 with_commas(trained));
  }
  if (!new_names.empty()) line += text("; new: {}", join(new_names, ", "));
  return line;
}

std::string describe_reading(const Corpus& corpus) {
  std::string line;
  if (!corpus.notes.forms.empty()) line += text("; read {}", join(corpus.notes.forms, ", "));
  if (const std::vector<std::string>& names = corpus.facts.class_names; !names.empty()) {
    const std::size_t shown = std::min<std::size_t>(names.size(), 8);
    line += text("; {} classes: {}{}", with_commas(std::ssize(names)),
                 join(std::span(names).first(shown), ", "), shown < names.size() ? ", ..." : "");
  }

  std::vector<std::string> skipped;
  skipped.reserve(corpus.notes.skipped.size());
  for (const auto& [reason, count] : corpus.notes.skipped) {
    skipped.push_back(text("{} {}", counted(count, "row"), reason));
  }
  return skipped.empty() ? line : text("{}; skipped {}", line, join(skipped, ", "));
}

std::string describe_layout(const PreparedRun& run) {
  const Job& job = run.job;
  std::string line = text("{} of {}", counted(*job.devices, word_for(job, "device") + " rank"),
                          counted(*job.threads, "thread"));
  if (job.devices > 1) {
    std::vector<std::string> axes;
    if (job.islands > 1) axes.push_back(counted(*job.islands, "island"));
    for (const Axis axis : {Axis::dp, Axis::tp, Axis::cp, Axis::pp}) {
      const int degree = run.program.mesh[axis];
      if (degree > 1) axes.push_back(text("{} {}", name_of(axis), degree));
    }
    line += text(" over {}, {}", word_for(job, "transport"), join(axes, " x "));
  }
  const bool has_own_order = !job.order.empty() && job.schedule != ScheduleName::automatic;
  if (job.pp > 1)
    line += text(" ({})", has_own_order ? "in the given order" : word_for(job, "schedule"));
  if (*job.sequence_parallel && job.tp > 1) line += ", sequence parallel";
  if (job.zero > 0) line += text(", ZeRO {}", *job.zero);
  if (job.zero > 1 && job.gather == Gather::step) line += " (gathering once a step)";
  if (job.recompute != Recompute::none) line += text(", {} recompute", word_for(job, "recompute"));
  if (job.tile > 1) line += text(", {} tiles", *job.tile);
  return line + text(", {}, micro-batches of up to {}", word_for(job, "precision"),
                     counted(*job.micro_batch, "row"));
}

std::string describe_memory(const PreparedRun& run) {
  const Job& job = run.job;
  std::string line = text("{} a rank", readable_size(std::ranges::max(run.peaks)));
  if (job.memory) line += text(" of --memory {}", readable_size(*job.memory));
  if (job.offload == OffloadTo::none) return line;

  constexpr std::array what = {"optimizer state", "optimizer state and gradients",
                               "optimizer state, gradients and weights",
                               "optimizer state, gradients, weights and activations"};
  const std::optional<Path> folder = offload_folder(job);
  line += text("; {} of {} in {}",
               readable_size(std::ranges::max(run.footprints, {}, &Footprint::offloaded).offloaded),
               what.at(static_cast<std::size_t>(*job.offload_depth)),
               folder ? folder->string() : "host memory");
  if (!folder && job.device == DeviceKind::cpu) line += ", which saves nothing on a CPU";
  return line;
}

std::string describe_steps(const PreparedRun& run, const Start& start) {
  std::string line =
      text("{} of {} ({} in an epoch)", with_commas(*run.job.steps), counted(run.job.batch, "row"),
           with_commas(run.inputs.data.steps_per_epoch()));
  if (start.checkpoint) line += text(", resuming after step {}", start.manifest.step);
  return line;
}

}  // namespace

std::string describe_data(const Dataset& data, std::int64_t seq) {
  const DataSummary& summary = data.summary();
  const ModelFacts& facts = data.corpus().facts;
  if (classifies_images(facts)) {
    return text("{} of {} x {}{}", counted(summary.rows, "image"), facts.image->height,
                facts.image->width, describe_reading(data.corpus()));
  }
  std::string line = text("{} in {} of up to {}, from {}", counted(summary.tokens, "token"),
                          counted(summary.rows, "row"), with_commas(seq),
                          counted(std::ssize(data.corpus().sources), "file"));
  if (facts.image) line += text(", with {}", counted(data.image_count(), "image"));
  if (summary.documents > summary.rows) {
    line += text("; the rows pack {}", counted(summary.documents, "document"));
  }
  if (summary.cut_documents > 0) {
    line += text("; --seq cuts {} from {}", counted(summary.cut_tokens, "token"),
                 counted(summary.cut_documents, "document"));
  }
  if (summary.cut_answers > 0) {
    line += text(", which leaves {} with nothing to learn", with_commas(summary.cut_answers));
  }
  return line + describe_reading(data.corpus());
}

std::vector<std::pair<std::string, std::string>> facts_of(const PreparedRun& run) {
  std::vector<std::pair<std::string, std::string>> facts = {
      {"model", describe_model(run)}, {"data", describe_data(run.inputs.data, *run.job.seq)}};
  if (is_imported(run.inputs.config))
    facts.emplace_back("import", describe_import(run.inputs.config));
  if (run.inputs.eval_data)
    facts.emplace_back("eval", describe_data(*run.inputs.eval_data, *run.job.seq));
  if (run.job.sync) facts.emplace_back("sync", describe_sync(run.job));
  facts.insert(facts.end(), {{"layout", describe_layout(run)}, {"memory", describe_memory(run)}});
  if (has_batch_statistics(run.program.graph))
    facts.emplace_back("norms", describe_statistics(run.job, run.strategy));
  return facts;
}

std::string describe_run(const PreparedRun& run, const Start& start) {
  auto facts = facts_of(run);
  const PlanAnswer& answer = run.forecast.value().answer;
  facts.emplace_back("plan", which_and_why(answer));
  if (!answer.suggestion.empty()) facts.emplace_back("note", answer.suggestion);
  if (const Dataset& data = run.inputs.data; data.corpus().facts.image && data.image_count() == 0) {
    facts.emplace_back("note", R"(no row has an "image", so only the decoder can learn)");
  }
  if (is_under_outside_launcher() && run.forecast->request.cluster == nominal_cluster(run.job)) {
    facts.emplace_back("note",
                       "the plan assumes typical rates; for measured ones, run `plait doctor` once "
                       "under this launcher, with the same --threads");
  }
  facts.emplace_back("steps", describe_steps(run, start));

  std::string lines;
  for (const auto& [topic, words] : facts) lines += text("{:8}{}\n", topic, words);
  return lines;
}

}  // namespace plait
