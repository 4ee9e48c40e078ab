#include "compile/feasible.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/strings.h"
#include "compile/passes.h"
#include "compile/placement.h"
#include "compile/splittable.h"
#include "graph/op.h"

namespace plait {
namespace {

// Every tensor-parallel rank needs some of each dimension that is split.
struct TensorLimit {
  std::int64_t ranks = 0;  // 0 for no limit
  std::string_view unit;
};

TensorLimit tensor_limit(const Graph& model) {
  const std::map<std::string_view, std::string_view> units = {{role::heads, "attention heads"},
                                                              {role::mlp, "MLP units"},
                                                              {role::vocab, "words"},
                                                              {role::channels, "channels"}};
  TensorLimit limit;
  for (const ValueInfo& value : model.values) {
    for (const Dim& dim : value.type.shape) {
      if (units.contains(dim.name) && (limit.ranks == 0 || dim.size < limit.ranks)) {
        limit = {.ranks = dim.size, .unit = units.at(dim.name)};
      }
    }
  }
  return limit;
}

// Why the mesh does not fit, or nothing.
std::string obstacle(const Mesh& mesh, int virtual_stages, const TensorLimit& limit, int blocks) {
  if (limit.ranks > 0 && mesh.tp > limit.ranks) {
    return text("--tp {} exceeds the model's {} {}", mesh.tp, limit.ranks, limit.unit);
  }
  if (mesh.pp * virtual_stages > 1 && blocks == 1) return "the model has no place to cut for --pp";
  if (mesh.pp * virtual_stages > blocks) {
    return text("--pp {}{} needs {} stages, but the model's {} layers, embedding and head make {}",
                mesh.pp, virtual_stages > 1 ? text(" with {} virtual stages", virtual_stages) : "",
                mesh.pp * virtual_stages, blocks - 2, blocks);
  }
  return "";
}

std::string flags_for(const Mesh& mesh) {
  std::vector<std::string> flags;
  for (const Axis axis : {Axis::dp, Axis::tp, Axis::cp, Axis::pp}) {
    if (mesh[axis] > 1) flags.push_back(text("--{} {}", name_of(axis), mesh[axis]));
  }
  return flags.empty() ? "--pp 1" : join(flags, " ");
}

std::string nearest_layouts(const Strategy& strategy, const TensorLimit& limit, int blocks) {
  const Mesh& wanted = strategy.mesh;
  const int ranks = rank_count(wanted) / wanted.cp;

  std::multimap<double, std::string> by_distance;
  for (int tp = 1; tp <= ranks; ++tp) {
    for (int pp = 1; pp * tp <= ranks; ++pp) {
      const Mesh mesh{.pp = pp, .dp = ranks / (tp * pp), .cp = wanted.cp, .tp = tp};
      if (ranks % (tp * pp) != 0 || !obstacle(mesh, 1, limit, blocks).empty()) continue;

      double distance = 0;
      for (const Axis axis : all_axes) {
        distance += std::abs(std::log(static_cast<double>(mesh[axis]) / wanted[axis]));
      }
      const int most_virtual = std::min(strategy.virtual_stages, blocks / pp);
      const bool fewer = most_virtual < strategy.virtual_stages;
      by_distance.emplace(
          distance, flags_for(mesh) + (fewer ? text(" --virtual-stages {}", most_virtual) : ""));
    }
  }

  std::vector<std::string> nearest;
  for (const auto& [distance, flags] : by_distance) {
    if (nearest.size() < 3) nearest.push_back(flags);
  }
  return join(nearest, ", or ");
}

void require_stage_layers(const Strategy& strategy, int layers) {
  const std::vector<int>& sizes = strategy.stage_layers;
  if (std::ssize(sizes) != strategy.stages()) {
    refuse("--stage-layers has {} numbers, but there are {} stages; give one for each",
           sizes.size(), strategy.stages());
  }
  if (const int total = std::reduce(sizes.begin(), sizes.end()); total != layers) {
    refuse("--stage-layers adds up to {}, but the model has {} layers; make them equal", total,
           layers);
  }
  for (std::size_t stage = 0; stage < sizes.size(); ++stage) {
    const bool is_outer = stage == 0 || stage + 1 == sizes.size();
    if (sizes[stage] < (is_outer ? 0 : 1)) {
      refuse("--stage-layers leaves stage {} empty; only the first and the last may have 0 layers",
             stage + 1);
    }
  }
}

void require_shares(const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  if (!mesh.tp_shares.empty() && std::ssize(mesh.tp_shares) != mesh.tp) {
    refuse("--tp-shares has {} numbers, but --tp is {}; give one for each rank",
           mesh.tp_shares.size(), mesh.tp);
  }
  if (mesh.zero_shares.empty()) return;
  if (strategy.zero == 0) refuse("--zero-shares says how ZeRO splits; add --zero 1, 2 or 3");
  if (std::ssize(mesh.zero_shares) != strategy.zero_ranks()) {
    refuse("--zero-shares has {} numbers, but ZeRO splits among {} replicas; give one for each",
           mesh.zero_shares.size(), strategy.zero_ranks());
  }
}

}  // namespace

void require_feasible(const Graph& model, const Strategy& strategy) {
  const TensorLimit limit = tensor_limit(model);
  const int blocks = block_count(model);
  const std::string cause = obstacle(strategy.mesh, strategy.virtual_stages, limit, blocks);
  if (!cause.empty()) refuse("{}; use {}", cause, nearest_layouts(strategy, limit, blocks));
  if (strategy.mesh.dp % strategy.zero_ranks() != 0) {
    refuse("--shard-group {} does not divide the {} data-parallel replicas; use a number that does",
           strategy.shard_group, strategy.mesh.dp);
  }
  require_shares(strategy);
  require_splittable(model, strategy.mesh);
  if (const int copies = strategy.mesh.dp * strategy.mesh.cp; strategy.servers > copies) {
    refuse(
        "--servers {0} exceeds the {1} ranks that sum each gradient; use {1} or less, or --dp {0}",
        strategy.servers, copies);
  }
  if (strategy.tiles > 1 && !has_weights_to_tile(model, strategy)) {
    refuse(
        "--tile {} finds no matrix to cut: none is both large and read only by linear layers or as "
        "a table{}; leave it out",
        strategy.tiles, strategy.mesh.tp > 1 ? ", with a dimension that --tp leaves to it" : "");
  }
  const int layers = layer_count(model);
  if (strategy.recompute_layers > layers) {
    refuse("--recompute-layers {} exceeds the model's {} layers; use {} or less",
           strategy.recompute_layers, layers, layers);
  }
  if (strategy.micro_batches > 1 && mixes_rows(model)) {
    refuse(
        "the model's rows depend on each other, so {} micro-batches would change its result; use "
        "one",
        strategy.micro_batches);
  }
  if (!strategy.stage_layers.empty()) require_stage_layers(strategy, blocks - 2);
}

}  // namespace plait
