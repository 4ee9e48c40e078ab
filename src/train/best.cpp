#include "train/best.h"

#include <cmath>

#include "io/checkpoint.h"
#include "io/json.h"

namespace plait {
namespace {

constexpr const char* record_name = "best.json";

Path checkpoint_at(const Path& folder, std::int64_t step) { return folder / text("step-{}", step); }

}  // namespace

bool is_best_so_far(const Path& folder, double loss) {
  if (!std::filesystem::exists(folder / record_name)) return std::isfinite(loss);
  return loss < read_json(
                    folder / record_name,
                    [](const Json& record) { return record.at("eval_loss").get<double>(); });
}

void clear_way_for_best(const Path& folder, std::int64_t step) {
  clear_checkpoint_leftovers(folder);
  remove_tree(checkpoint_at(folder, step));
}

void record_best(const Path& folder, std::int64_t step, double loss) {
  replace_text(folder / record_name,
               json_file_text({{"version", 1}, {"step", step}, {"eval_loss", loss}}));
  for (const Path& path : list_folder(folder)) {
    if (path.filename().string().starts_with("step-") && path != checkpoint_at(folder, step))
      remove_tree(path);
  }
}

}  // namespace plait
