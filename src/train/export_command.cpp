#include "train/export_command.h"

#include <iterator>
#include <sstream>

#include "base/error.h"
#include "io/checkpoint.h"
#include "train/adapter.h"
#include "train/disk.h"
#include "train/export_folder.h"
#include "train/export_model.h"
#include "train/job_file.h"
#include "train/preflight.h"
#include "train/run_folder.h"

namespace plait {
namespace {

constexpr int most_attempts = 3;

Path find_checkpoint(const Path& source) {
  if (std::filesystem::exists(source / manifest_name)) return source;
  for (const Path& folder : {RunPaths{source}.checkpoints(), source}) {
    if (const std::optional<Path> last = last_checkpoint(folder)) return *last;
  }
  refuse(
      "there is no checkpoint in {}; name a run's folder, or one such as run/checkpoints/step-100",
      source.string());
}

// A link may lead to the checkpoint from outside its run, or from its run to another disk.
std::optional<Path> job_file_above(const Path& checkpoint) {
  for (const Path& path : {absolute_path(checkpoint), checkpoint}) {
    Path file = RunPaths{(path / "../..").lexically_normal()}.job();
    if (std::filesystem::exists(file)) return file;
  }
  return std::nullopt;
}

// Those that say which weights a checkpoint lacks, and how they started.
void take_model_settings(Job& job, const Manifest& manifest) {
  for (const auto& [key, value] : manifest.job) {
    if (!key.starts_with("--lora-") && key != "--freeze" && key != "--from-scratch" &&
        key != "--seed")
      continue;
    std::istringstream words(value);
    assign(job, find_setting(key.substr(2), "setting", "--"),
           Words(std::istream_iterator<std::string>(words), {}), key);
  }
}

// Without a checkpoint, `source` is an adapter to merge.
void export_from(const Path& source, const std::optional<Path>& checkpoint, const Path& destination,
                 const Flags& flags, bool merges) {
  Job job;
  if (!checkpoint) {
    (flags.contains("model") ? job.adapter : job.model) = source;
  } else if (const std::optional<Path> file = job_file_above(*checkpoint)) {
    job = read_job_file(*file);
    job.planned.clear();  // --model only says where the run's model is now
  }
  if (checkpoint) take_model_settings(job, read_manifest(*checkpoint));
  job = with_flags(job, flags);
  if (!job.model) {
    refuse("{} is not in a run's folder; add the --model that it was trained from",
           source.string());
  }

  job.data.clear();  // which may be gone; the job has what the model needs of it
  Path model_folder = find_model(job, /*with_weights=*/merges);
  if (!merges && export_needs_start(job, model_folder))
    model_folder = find_model(job, /*with_weights=*/true);

  const ExportFolder folder(destination);  // only now, or it could hide a name on the Hub
  if (merges) {
    export_merged(job, checkpoint, model_folder, folder.path());
  } else {
    export_model(job, *checkpoint, model_folder, folder.path());
  }
}

}  // namespace

Path export_command(const Path& source, const Path& destination, const Flags& flags, bool merges) {
  if (merges && is_adapter(source)) {
    export_from(source, std::nullopt, destination, flags, merges);
    return source;
  }

  // A live run deletes a checkpoint once it has a newer one.
  for (int attempt = 0; attempt < most_attempts; ++attempt) {
    const Path checkpoint = find_checkpoint(std::filesystem::absolute(source));
    try {
      export_from(source, checkpoint, destination, flags, merges);
      return absolute_path(checkpoint);
    } catch (const std::runtime_error&) {
      if (is_there(checkpoint)) throw;
    }
  }
  fail("{} deletes its checkpoints faster than they are exported; stop it, or raise its --keep",
       source.string());
}

}  // namespace plait
