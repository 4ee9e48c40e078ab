#include "train/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "io/checkpoint.h"
#include "io/json.h"
#include "train/adapter.h"
#include "train/disk.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr std::int64_t record_version = 1;
constexpr std::string_view delete_record = "delete it; the run's checkpoints and model do without";

bool holds_anything(const Path& path) {
  std::error_code ignored;
  return is_there(path) && !std::filesystem::is_empty(path, ignored);
}

bool holds_weights(const Path& model) {
  return std::filesystem::is_directory(model) &&
         (has_tensor_set(model, "model") || has_tensor_set(model, adapter_stem));
}

}  // namespace

bool RunPaths::owns(const Path& path) const {
  const auto holds_it = [&](const Path& own) { return lies_in(path, own); };
  return std::ranges::any_of(std::array{job(), metrics(), trace(), report(), best(), curves(),
                                        checkpoints(), model(), record(), lock()},
                             holds_it);
}

bool RunPaths::has_outdated_model() const {
  if (!is_there(record())) return false;
  const auto lacks_model = [](const Json& stored) { return stored.value("model", "").empty(); };
  return read_json(record(), lacks_model, delete_record);
}

std::optional<Identity> RunPaths::recorded_job() const {
  if (!is_there(record())) return std::nullopt;
  const auto job_in = [](const Json& stored) { return stored.at("job").get<Identity>(); };
  return read_json(record(), job_in, delete_record);
}

bool is_job_of_run(const Path& file) {
  const RunPaths paths{file.parent_path()};
  return file == paths.job() && std::filesystem::exists(paths.record());
}

void require_own_folder(const Path& job_file, const Path& out) {
  if (!is_job_of_run(job_file)) return;
  const Path folder = std::filesystem::absolute(job_file).parent_path();
  if (std::error_code ignored; std::filesystem::equivalent(folder, out, ignored)) return;
  refuse("{} would train in {}, and not in its own folder; add --out {} to go on there, or another",
         job_file.string(), out.string(), folder.string());
}

RunFolder::RunFolder(Path root) : paths_{std::move(root)} {
  const Path existing = nearest_existing(paths_.root);
  if (!std::filesystem::is_directory(existing)) {
    refuse("--out needs a folder, but {} is a file; choose another --out", existing.string());
  }
  if (access(existing.c_str(), W_OK | X_OK) != 0) {
    refuse("cannot write to {}: {}; choose another --out", existing.string(), last_error());
  }

  if (const Path link = paths_.checkpoints();
      std::filesystem::is_symlink(link) && !std::filesystem::exists(link)) {
    refuse("{} leads to {}, which is not there; mount or make that, or delete the link",
           link.string(), std::filesystem::read_symlink(link).string());
  }

  if (is_there(paths_.lock())) lock();
  read_record();
  if (identity_) return;

  for (const Path& path : {paths_.model(), paths_.checkpoints(), paths_.metrics(), paths_.job(),
                           paths_.trace(), paths_.report(), paths_.best()}) {
    if (holds_anything(path)) {
      refuse("{} is not a run's folder, and its {} would be overwritten; choose another --out",
             paths_.root.string(), path.filename().string());
    }
  }
}

// A folder that is new cannot be locked until the job has passed its checks.
void RunFolder::require_still_free() const {
  if (lock_ || !is_there(paths_.lock())) return;
  refuse("another run has begun in {} meanwhile; choose another --out", paths_.root.string());
}

void RunFolder::lock() {
  lock_.emplace(paths_.lock(), is_there(paths_.lock()) ? File::Mode::update : File::Mode::create);
  if (!lock_->try_lock()) {
    refuse("another run is using {}; wait for it or stop it, or choose another --out",
           paths_.root.string());
  }
}

void RunFolder::read_record() {
  if (is_there(paths_.record())) {
    const auto read = [&](const Json& record) {
      if (!record.contains("plait_run") || record["plait_run"] != record_version) {
        refuse("{} is not a record that this version of Plait wrote; choose another --out",
               paths_.record().string());
      }
      identity_ = record.at("job").get<Identity>();
      exported_ = record.at("model").get<std::string>();
    };
    read_json(paths_.record(), read,
              "delete it if this is a run's folder, or choose another --out");
  }

  // A checkpoint speaks for itself, so one that is copied into a new folder resumes there.
  for (const auto& [step, checkpoint] :
       std::views::reverse(list_checkpoints(paths_.checkpoints()))) {
    try {
      identity_ = read_manifest(checkpoint).job;
      return;
    } catch (const DamagedCheckpoint&) {
      continue;  // the run names it once it looks for its start
    }
  }
}

void RunFolder::write_record() const {
  const Json record = {{"plait_run", record_version}, {"job", *identity_}, {"model", exported_}};
  replace_text(paths_.record(), json_file_text(record));
}

void RunFolder::require_same_job(const Identity& identity) const {
  require_still_free();
  const bool has_results = holds_anything(paths_.metrics()) || holds_anything(paths_.best()) ||
                           holds_anything(paths_.model()) || last_checkpoint(paths_.checkpoints());
  if (!has_results || !identity_) return;

  const std::string changes = describe_changes(*identity_, identity);
  if (changes.empty()) return;
  refuse("{} holds a different job: {}; choose another --out, or restore the settings to resume it",
         paths_.root.string(), changes);
}

void RunFolder::require_space(Bytes needed) const {
  if (const std::optional<Bytes> room = free_space(paths_.root); room && room < needed) {
    refuse(
        "the checkpoints and the model need {} of disk space in {}, which has {} free; free "
        "some, choose another --out, lower --keep, or pass --no-save",
        readable_size(needed), paths_.root.string(), readable_size(*room));
  }
}

void RunFolder::claim(const Identity& identity) {
  std::error_code error;
  std::filesystem::create_directories(paths_.root, error);
  if (error) {
    refuse("cannot create {}: {}; choose another --out", paths_.root.string(), error.message());
  }
  require_still_free();
  if (!lock_) lock();

  const bool is_same_job = identity_ && compared_part(*identity_) == compared_part(identity);
  if (!is_same_job || !is_there(paths_.record())) {
    identity_ = identity;
    exported_.clear();
    write_record();
  }
}

bool RunFolder::has_export(const std::string& source) const {
  return exported_ == source && holds_weights(paths_.model());
}

// The record is empty while a lengthened run is under way.
bool RunFolder::has_any_export() const {
  return exported_.empty() ? holds_weights(paths_.model()) : holds_anything(paths_.model());
}

void RunFolder::record_export(const std::string& source) {
  exported_ = source;
  write_record();
}

}  // namespace plait
