#include "train/inference_job.h"

#include <algorithm>

#include "base/error.h"
#include "io/pretrained.h"
#include "runtime/link_check.h"
#include "train/adapter.h"
#include "train/agreement.h"
#include "train/job_file.h"
#include "train/offload_folder.h"
#include "train/placement.h"
#include "train/preflight.h"
#include "train/run_folder.h"
#include "train/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

// Of a model that is not the one which the run ended with.
void warn_of_other_model(const RunPaths& paths, const Flags& flags) {
  if (paths.has_outdated_model()) {
    warn(
        "{} is older than the run's last steps; finish the run, or take its last "
        "checkpoint with `plait export`",
        paths.model().string());
  }

  if (flags.contains("model") && !flags.contains("adapter") && is_adapter(paths.model())) {
    warn("--model stands for the run's adapter too; to keep that, add --adapter {}",
         paths.model().string());
  }
}

std::string way_to_shrink(const Job& job, const Footprint& footprint) {
  if (footprint.weights < footprint.activations + footprint.buffers) return "lower --batch";
  return job.offload > OffloadTo::none ? "raise --tile, --tp or --pp"
                                       : "add --tp, --pp or --offload nvme --tile 16";
}

}  // namespace

Job job_to_use(const Path& source, const Flags& flags) {
  if (source.empty()) return {};
  const bool is_file = !std::filesystem::is_directory(source);
  const RunPaths paths{is_file ? std::filesystem::absolute(source).parent_path() : source};
  if (is_file && !is_job_of_run(source)) return read_job_file(source);

  if (!std::filesystem::exists(paths.job()) || !std::filesystem::exists(paths.model())) {
    refuse(
        "{} is not the folder of a finished run; name a model with --model, or make one with "
        "`plait export`",
        source.string());
  }
  if (speaks_for_job()) warn_of_other_model(paths, flags);

  Job job = without_layout(read_job_file(paths.job()));
  job.model = paths.model();
  job.from_scratch = false;
  job.lora_targets.clear();
  if (job.chat_template && job.chat_template != "none") job.chat_template = "own";
  if (is_adapter(paths.model())) job.chat_template.reset();  // the adapter knows its own
  for (const char* name :
       {"revision", "adapter", "lora-rank", "lora-alpha", "lora-dropout", "labels", "cluster",
        "device", "devices", "threads", "transport", "precision", "offload-dir"}) {
    find_setting(name, "setting", "").reset(job);
  }
  return job;
}

Path prepare_inference(Job& job) {
  if (!job.model) refuse("there is no model; add --model with a folder or a name on the Hub");
  if (job.from_scratch || job.lora_rank) {
    refuse(
        "this job describes a model that is yet to be trained; name the folder of its run instead");
  }
  job = without_sync(std::move(job));
  if (job.offload == OffloadTo::nvme && !job.offload_dir) job.offload_dir = ".";
  resolve_devices(job);
  check_memory_settings(job);
  resolve_plain_layout(job);
  check_launch(launch_options(job, {}));

  const bool has_labels = !job.labels.empty();
  Path folder = find_model(job, /*with_weights=*/true);
  if (!has_labels && !job.labels.empty() && reads_images(read_model_config(folder))) {
    refuse(
        "{} lacks some of the data's classes ({:.200}); name the folders as its \"id2label\" does",
        *job.model, join(job.labels, ", "));
  }
  return folder;
}

FrozenModel::FrozenModel(const Job& job, const Path& model_folder, const Workload& work,
                         const Compile& compile)
    : job_(job), config_(work.config), compiled_{.strategy = strategy_of(job, work.rows)} {
  Graph model = model_of(job, work, compiled_.strategy, false);
  for (Parameter& parameter : model.parameters) parameter.frozen = true;
  weights_.emplace(job, model_folder, model.parameters, model_facts(work.config).base_prefix);

  compiled_.program = compile(model, compiled_.strategy);
  weigh(compiled_, job, work);
  require_offload_space(job, compiled_.footprints);
  if (const Bytes peak = std::ranges::max(compiled_.peaks); job.memory && peak > job.memory) {
    refuse("a rank needs {}, and --memory is {}; raise that, or {}", readable_size(peak),
           readable_size(*job.memory), way_to_shrink(job, compiled_.footprints[0]));
  }
}

std::unique_ptr<Executor> FrozenModel::start(Device& device, Transport& transport,
                                             Identity inputs) const {
  if (transport.size() > 1) {
    const std::string weights = fingerprint(*weights_, compiled_.program.graph.parameters);
    inputs.merge(identity_of(job_, config_, /*data=*/{}, weights));
    if (job_.adapter) record_adapter(inputs, describe_adapter(*job_.adapter));
    require_same_identity(inputs, transport);
  }

  check_links(device, transport, 1, link_deadline(job_));
  auto executor = std::make_unique<Executor>(
      compiled_.program, device, transport,
      ExecutorOptions{.lazy = job_.lazy, .offload_folder = offload_folder(job_)});
  executor->load("weight", [&](const Slice& slice) {
    weights_->read(slice.parameter, slice.begin, slice.values);
  });
  return executor;
}

void FrozenModel::review_memory(const Device& device, Transport& transport) const {
  Bytes most = 0;
  for (const std::string& peak : transport.share(std::to_string(device.peak_bytes())))
    most = std::max<Bytes>(most, std::stoll(peak));
  const std::optional<std::string> excess = describe_excess(compiled_, job_, most);
  if (excess && transport.rank() == 0) print_warning(*excess);
}

}  // namespace plait
