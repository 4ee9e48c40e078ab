#include "train/plan_command.h"

#include <algorithm>

#include "base/error.h"
#include "compile/compile.h"
#include "io/pretrained.h"
#include "models/imported.h"
#include "plan/known_models.h"
#include "plan/render.h"
#include "report/report.h"
#include "train/adapter.h"
#include "train/data/model_source.h"
#include "train/disk.h"
#include "train/doctor/host.h"
#include "train/placement.h"
#include "train/planning.h"
#include "train/preflight.h"
#include "train/reduction.h"
#include "train/settings.h"
#include "train/sync/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

// Data is read only to count the steps. Without it, a well-known model needs no download.
Workload read_workload(Job& job) {
  std::error_code ignored;
  const bool needs_folder = job.imports || job.revision || !job.data.empty() ||
                            !could_be_hub_name(*job.model) ||
                            std::filesystem::exists(*job.model, ignored);
  std::optional<std::string> config = needs_folder ? std::nullopt : known_model_config(*job.model);
  if (config) {
    resolve_adapter(job);
  } else {
    const Path folder = find_model(job, /*with_weights=*/false);
    if (!job.data.empty()) return workload_of(job, open_inputs(job, folder));
    config = read_model_config(folder);
  }

  if (job.epochs && !job.steps)
    refuse("--epochs needs the data to count its steps; add --data, or give --steps");
  const ModelFacts facts = model_facts(*config);
  resolve_seq(job, facts);
  return {.config = std::move(*config), .rows = job.batch, .row_bytes = row_bytes(facts, *job.seq)};
}

// The job on one cluster, with its devices resolved as far as planning needs.
struct Venue {
  Job job;
  Cluster cluster;
};

Venue this_machine(Job job) {
  resolve_devices(job);
  return {job, local_cluster(job)};
}

Venue venue_at(Job job, const std::string& name) {
  Cluster cluster = find_cluster(name);
  require_devices_of(cluster, job);
  job.precision = job.precision.value_or(default_precision(cluster));

  // A job that is set up for this machine may be planned for any other.
  const bool is_one_node = berths_of(cluster).back().node == 0;
  if (job.transport != TransportKind::threads || !is_one_node) job.transport.reset();
  job.cluster = {name};
  return {std::move(job), std::move(cluster)};
}

// GPU ranks find each other through rank 0's host, and CPU ranks through MPI.
std::string mpirun_command(std::int64_t ranks, DeviceKind device) {
  return text("mpirun -n {} --bind-to none{}", ranks,
              device == DeviceKind::cuda ? " -x MASTER_ADDR=FIRST_HOST" : "");
}

bool is_uneven(const Cluster& cluster) {
  const std::vector<Processor>& devices = cluster.machines[0].devices;
  return cluster.machines.size() > 1 ||
         std::ranges::count(devices, devices[0]) < std::ssize(devices);
}

// Without the flags that a plan supplies, or that the cluster rules out.
std::string train_command(const Job& asked, const Venue& venue, const RunPlan& plan) {
  Job job = without_layout(asked);
  job.offload_dir = asked.offload_dir;
  if (job.data.empty()) job.data.emplace_back("DATA");
  const DeviceKind device = is_cpu(venue.cluster) ? DeviceKind::cpu : DeviceKind::cuda;
  if (job.device || device == DeviceKind::cuda) job.device = device;
  if (!asked.cluster.empty()) job.transport = venue.job.transport;

  const std::int64_t ranks = std::ssize(plan.peak_bytes);
  const bool needs_launcher = berths_of(venue.cluster)[ranks - 1].node > 0;
  job.devices = needs_launcher ? std::nullopt : std::optional(ranks);
  if (needs_launcher && job.max_restarts > 0) {
    warn("--max-restarts is left out of the command, since mpirun starts the ranks");
    job.max_restarts = 0;
  }

  // Without the file, a run would take all hosts to be alike.
  const bool needs_file = is_uneven(venue.cluster) && ranks == device_count(venue.cluster);
  job.cluster = needs_file ? venue.job.cluster : Words();

  std::string command =
      needs_launcher ? mpirun_command(ranks, device) + " plait train" : "plait train";
  for (const std::string& word : flags_of(job)) command += " " + shell_word(word);
  return command;
}

std::string report_on(const Venue& venue, const Workload& work, const Forecast& forecast,
                      std::span<const PlanAnswer> answers) {
  Job job = venue.job;
  adopt(job, forecast.plan());

  // The job would take its links from this host, and the cluster may have others.
  Strategy strategy = strategy_of(job, work.rows);
  strategy.ranks_are_their_link = forecast.plan().strategy.ranks_are_their_link;
  const Program program = compile(model_of(job, work, strategy, true), optimizer_of(job), strategy);

  const std::string step = text("{} of {} tokens, in {}", counted(work.rows, "row"),
                                with_commas(*job.seq), name_of(*job.precision));
  return plan_report({.title = *job.model,
                      .facts = {{"cluster", venue.cluster.name}, {"step", step}},
                      .plan = forecast.plan(),
                      .program = program,
                      .forecast = forecast_timeline(forecast.request, forecast.plan(), program)},
                     answers);
}

// It is easily taken for a switch, and then gets a job file for its value.
Path checked_report_path(const Path& given) {
  Path path = absolute_path(given);
  if (std::filesystem::is_directory(path) || !std::filesystem::is_directory(path.parent_path())) {
    refuse("--report {} is no place for a file; name one in a folder that exists", path.string());
  }
  if (std::filesystem::exists(path) && !path.extension().string().starts_with(".htm")) {
    refuse("--report would overwrite {}; name a file such as plan.html", path.string());
  }
  return path;
}

}  // namespace

std::string plan_command(Job job, const PlanOptions& options) {
  const Path report = options.report ? checked_report_path(*options.report) : Path();
  if (!job.model)
    refuse("there is no model; add --model with a folder, a name on the Hub, or one of {}",
           join(known_model_names(), ", "));
  const Job asked = job;
  resolve_reduction(job);
  check_memory_settings(job);
  resolve_sync(job);
  leave_out_own_files(job);
  const Workload work = read_workload(job);

  std::vector<Venue> venues;
  venues.reserve(job.cluster.size());
  for (const std::string& name : job.cluster) venues.push_back(venue_at(job, name));
  if (venues.empty()) venues.push_back(this_machine(job));

  std::vector<PlanAnswer> answers;
  answers.reserve(venues.size());
  for (const Venue& venue : venues)
    answers.push_back(find_plans(request_of(venue.job, work, venue.cluster)));
  if (venues.size() == 1) warn_of_idle_layout(venues[0].job, answers[0].plans[0].strategy.mesh);

  if (options.report) {
    const auto standing = [](const PlanAnswer& answer) {
      return std::pair(!answer.plans[0].fits, answer.plans[0].step.seconds);
    };
    const auto best = std::ranges::min_element(answers, {}, standing);
    const Venue& venue = venues[best - answers.begin()];
    replace_text(report, report_on(venue, work, {request_of(venue.job, work, venue.cluster), *best},
                                   answers));
  }
  if (options.as_json) return plans_json(answers);

  std::vector<std::string> tables;
  tables.reserve(answers.size() + 1);
  for (std::size_t i = 0; i < answers.size(); ++i)
    tables.push_back(plan_table(answers[i], train_command(asked, venues[i], answers[i].plans[0])));
  if (answers.size() > 1) tables.push_back(cluster_table(answers));
  if (is_imported(work.config))
    tables.push_back(text("imported {}\n", describe_import(work.config)));
  return join(tables, "\n");
}

}  // namespace plait
