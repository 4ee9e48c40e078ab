#include "train/export_model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "io/checkpoint.h"
#include "io/export.h"
#include "models/model.h"
#include "train/job_file.h"
#include "train/preflight.h"
#include "train/run_folder.h"

namespace plait {
namespace {

constexpr std::int64_t chunk_elements = 1 << 20;
constexpr float fp16_overflow = 65520;  // the least value that rounds to infinity

void copy_weights(const CheckpointReader& reader, const Parameter& parameter, DType dtype,
                  ExportWriter& writer) {
  const auto overflows = [](float value) { return std::abs(value) >= fp16_overflow; };

  std::vector<float> chunk;
  for (std::int64_t begin = 0; begin < parameter.count(); begin += chunk_elements) {
    chunk.resize(std::min(chunk_elements, parameter.count() - begin));
    reader.read("weight", parameter, begin, chunk);
    if (dtype == DType::fp16 && std::ranges::any_of(chunk, overflows)) {
      refuse("{} has values too large for fp16; use --export-dtype bf16 or fp32", parameter.name);
    }
    writer.write(parameter, begin, chunk);
  }
}

Path find_checkpoint(const Path& source) {
  if (std::filesystem::exists(source / "manifest.json")) return source;
  for (const Path& folder : {RunPaths{source}.checkpoints(), source}) {
    if (const std::optional<Path> last = last_checkpoint(folder)) return *last;
  }
  refuse(
      "there is no checkpoint in {}; name a run's folder, or one such as run/checkpoints/step-100",
      source.string());
}

}  // namespace

void export_model(const Path& checkpoint, const Path& model_folder, const Path& destination,
                  DType dtype) {
  const std::string config = read_model_config(model_folder);
  const std::string architecture = model_facts(config).architecture;
  const std::string changes = describe_config_changes(read_manifest(checkpoint).job, config);
  if (!changes.empty()) {
    refuse("{} was not trained from {}: {}; pass the --model that it was trained from",
           checkpoint.string(), model_folder.string(), changes);
  }

  const std::vector<Parameter> parameters = build_model(config, {}).parameters;
  const CheckpointReader reader(checkpoint, parameters, std::array<std::string, 1>{"weight"});
  ExportWriter writer({model_folder, destination, architecture, dtype}, parameters);
  try {
    writer.begin();
    for (const Parameter& parameter : parameters) copy_weights(reader, parameter, dtype, writer);
    writer.finish();
    writer.commit();
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(hidden_beside(destination, "partial"), ignored);
    throw;
  }
}

Path export_command(const Path& source, const Path& destination, const Flags& flags) {
  const Path checkpoint = find_checkpoint(absolute_path(source));
  if (std::filesystem::exists(destination) &&
      !(std::filesystem::is_directory(destination) && std::filesystem::is_empty(destination))) {
    refuse("{} exists and would be overwritten; choose another --out, or delete it",
           destination.string());
  }

  const Path job_file = RunPaths{checkpoint.parent_path().parent_path()}.job();
  Job job = with_flags(std::filesystem::exists(job_file) ? read_job_file(job_file) : Job{}, flags);
  if (!job.model) {
    refuse("{} is not in a run's folder; add the --model that it was trained from",
           checkpoint.string());
  }

  job.data.clear();  // which may be gone; the job has what the model needs of it
  const Path model_folder = find_model(job, /*with_weights=*/false);
  export_model(checkpoint, model_folder, absolute_path(destination),
               job.export_dtype.value_or(DType::fp32));
  return checkpoint;
}

}  // namespace plait
