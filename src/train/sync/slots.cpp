#include "train/sync/slots.h"

#include "base/error.h"
#include "train/sync/settings.h"

namespace plait {

std::vector<CheckpointSlot> checkpoint_slots(const Job& job) {
  std::vector<std::string> inner = {"weight"};
  if (job.optimizer == OptimizerKind::adamw) inner.insert(inner.end(), {"exp_avg", "exp_avg_sq"});

  std::vector<CheckpointSlot> slots;
  const Sync sync = sync_of(job);
  if (sync.kind == SyncKind::step) {
    for (const std::string& name : inner) slots.push_back({.name = name, .inner = name});
    return slots;
  }

  slots.push_back({.name = "weight"});
  if (sync.keeps_outer()) slots.push_back({.name = "outer.weight", .array = Outer::weight});
  if (sync.keeps_momentum()) slots.push_back({.name = "outer.momentum", .array = Outer::momentum});
  for (int island = 0; island < sync.islands; ++island) {
    const std::string prefix = text("island-{}.", island);
    for (const std::string& name : inner)
      slots.push_back({.name = prefix + name, .island = island, .inner = name});
    if (sync.keeps_unsent())
      slots.push_back({.name = prefix + "unsent", .island = island, .array = Outer::unsent});
  }
  return slots;
}

std::vector<std::string> slot_names(const Job& job) {
  std::vector<std::string> names;
  for (const CheckpointSlot& slot : checkpoint_slots(job)) names.push_back(slot.name);
  return names;
}

}  // namespace plait
