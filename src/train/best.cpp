#include "train/best.h"

#include "io/checkpoint.h"
#include "io/json.h"
#include "train/run_folder.h"

namespace plait {
namespace {

constexpr const char* record_name = "best.json";
constexpr int record_version = 1;

}  // namespace

BestCheckpoint::BestCheckpoint(const PreparedRun& run)
    : folder_(RunPaths{run.job.out}.best()),
      data_(run.inputs.eval_data.value().corpus().fingerprint()) {
  if (!std::filesystem::exists(folder_ / record_name)) return;
  const auto read = [&](const Json& record) {
    if (record.at("version") != record_version)
      refuse("{} is of a later version; update Plait", (folder_ / record_name).string());
    if (record.at("data") != data_) {
      refuse("{} was chosen on other evaluation data; move it away, or evaluate on the same",
             folder_.string());
    }
    record.at("step").get_to(step_);
    record.at("eval_loss").get_to(loss_);
  };
  read_json(folder_ / record_name, read, "move its folder away");
}

void BestCheckpoint::review(std::int64_t steps) const {
  if (step_ == 0) return;
  const Path checkpoint = checkpoint_at(step_);
  try {
    verify_checkpoint(checkpoint);
    clear_checkpoint_leftovers(folder_);
    for (const auto& [other, path] : list_checkpoints(folder_)) {
      if (other < step_) remove_checkpoint(path);
    }
    if (step_ > steps)
      warn("{} lies beyond this run's last step, and stays until it is beaten",
           checkpoint.string());
  } catch (const DamagedCheckpoint& error) {
    warn("{}; the best from here on will take its place", error.what());
    remove_tree(folder_ / record_name);
  }
}

Path BestCheckpoint::checkpoint_at(std::int64_t step) const {
  return folder_ / text("step-{}", step);
}

void BestCheckpoint::clear_way(std::int64_t step) const {
  clear_checkpoint_leftovers(folder_);
  remove_tree(checkpoint_at(step));
}

void BestCheckpoint::record(std::int64_t step, double loss) {
  step_ = step;
  loss_ = loss;
  replace_text(
      folder_ / record_name,
      json_file_text(
          {{"version", record_version}, {"step", step}, {"eval_loss", loss}, {"data", data_}}));
  for (const auto& [other, path] : list_checkpoints(folder_)) {
    if (other != step) remove_checkpoint(path);
  }
}

}  // namespace plait
