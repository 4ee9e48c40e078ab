#include "compile/memory_beside.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "graph/share.h"

namespace plait {
namespace {

// Finds the host's weights by name, since the two graphs may number their parameters differently.
class HostWeights {
 public:
  HostWeights(const Program& host, const MemoryPlan& plan, const Place& place)
      : host_(host), place_(place) {
    for (ValueId id = 0; id < std::ssize(host.graph.values); ++id) {
      const BufferId buffer{.value = id};
      const bool is_here = plan.slots.contains(buffer) || plan.homes.contains(buffer);
      if (is_here && host.graph.values[id].name == "weight") here_[key_of(host.graph, id)] = buffer;
    }
  }

  [[nodiscard]] BufferId twin_of(const Graph& graph, ValueId weight) const {
    const Key key = key_of(graph, weight);
    const auto twin = here_.find(key);
    if (twin != here_.end() &&
        are_stored_alike(graph.values[weight], host_.graph.values[twin->second.value])) {
      return twin->second;
    }

    if (std::ranges::count(host_.graph.parameters, key.first, &Parameter::name) == 0)
      refuse("it reads '{}', which training does not", key.first);
    refuse("it needs '{}' in another type, split or stage than training does", key.first);
  }

 private:
  using Key = std::pair<std::string, std::optional<int>>;  // a name and a tile

  static Key key_of(const Graph& graph, ValueId weight) {
    return {graph.parameters[graph.values[weight].parameter].name, tile_of(graph.shape(weight))};
  }

  [[nodiscard]] std::vector<Stretch> held_of(const ValueInfo& weight) const {
    const Share share = share_of(weight.type.shape, weight.layout, host_.mesh, place_);
    return stretches_of(weight.type.shape, share,
                        held_elements(share, weight.layout, host_.mesh, place_));
  }

  // One graph may see 12 heads of 64 where the other sees 768 features.
  [[nodiscard]] bool are_stored_alike(const ValueInfo& one, const ValueInfo& other) const {
    if (one.type.dtype != other.type.dtype || one.offloaded != other.offloaded) return false;
    if (one.type.shape == other.type.shape && one.layout == other.layout) return true;
    return std::ranges::equal(held_of(one), held_of(other), {}, &Stretch::global, &Stretch::global);
  }

  const Program& host_;
  Place place_;
  std::map<Key, BufferId> here_;
};

}  // namespace

MemoryPlan plan_memory_beside(const Program& program, const Place& place, const Program& host,
                              const MemoryPlan& host_plan) {
  const HostWeights weights(host, host_plan, place);
  const auto in_host = [&](BufferId own) { return weights.twin_of(program.graph, own.value); };

  // Its own state gives way to the host's, and all else moves up behind that.
  MemoryPlan plan = plan_memory(program, place);
  for (auto& [buffer, slots] : plan.slots) {
    if (slots[0].offset < plan.state) {
      slots = host_plan.slots.at(in_host(buffer));
      continue;
    }
    for (MemoryPlan::Slot& slot : slots) slot.offset += host_plan.state - plan.state;
  }
  const Bytes home_shift = host_plan.offloaded_state - plan.offloaded_state;
  for (auto& [buffer, home] : plan.homes) {
    home.offset = home.offset < plan.offloaded_state ? host_plan.homes.at(in_host(buffer)).offset
                                                     : home.offset + home_shift;
  }

  plan.total += host_plan.state - plan.state;
  plan.state = host_plan.state;
  plan.offloaded_state = host_plan.offloaded_state;
  plan.offloaded += home_shift;
  return plan;
}

// All that pass the end move by the same distance, and so stay apart from each other.
MemoryPlan within(MemoryPlan plan, const MemoryPlan& host_plan) {
  if (plan.offloaded > host_plan.offloaded) refuse("it offloads more than training does");

  const Bytes end = host_plan.total;
  std::vector<MemoryPlan::Slot*> beyond;
  for (auto& [buffer, slots] : plan.slots) {
    for (MemoryPlan::Slot& slot : slots) {
      if (slot.offset + slot.size > end) beyond.push_back(&slot);
    }
  }
  plan.total = end;
  if (beyond.empty()) return plan;

  const Bytes distance = end - std::ranges::min(beyond, {}, &MemoryPlan::Slot::offset)->offset;
  for (MemoryPlan::Slot* slot : beyond) {
    slot->offset += distance;
    plan.annex = std::max(plan.annex, slot->offset + slot->size - end);
  }
  return plan;
}

}  // namespace plait
