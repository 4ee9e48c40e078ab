#include <algorithm>
#include <limits>
#include <numeric>

#include "compile/passes.h"
#include "compile/placement.h"

namespace plait {
namespace {

std::vector<double> block_costs(const Graph& graph) {
  std::vector<double> costs(block_count(graph));
  for (const Node& node : graph.nodes) {
    if (!is_per_step(node.phase)) costs[node.block] += cost_of(graph, node);
  }
  return costs;
}

// The number of blocks in each stage, such that the costliest stage is as cheap as can be. The sum
// of squares breaks ties in favour of even stages.
std::vector<int> balance(const std::vector<double>& costs, int stages) {
  struct Split {
    std::pair<double, double> largest_and_squares{std::numeric_limits<double>::infinity(), 0};
    std::vector<int> sizes;
  };

  const int blocks = static_cast<int>(costs.size());
  std::vector<Split> best(blocks + 1);  // of the first so many blocks, into the stages so far
  best[0].largest_and_squares = {0, 0};
  for (int stage = 0; stage < stages; ++stage) {
    std::vector<Split> next(blocks + 1);
    for (int end = stage + 1; end <= blocks; ++end) {
      double cost = 0;
      for (int begin = end - 1; begin >= stage; --begin) {
        cost += costs[begin];
        const auto [largest, squares] = best[begin].largest_and_squares;
        const std::pair score{std::max(largest, cost), squares + (cost * cost)};
        if (score >= next[end].largest_and_squares) continue;
        next[end] = {.largest_and_squares = score, .sizes = best[begin].sizes};
        next[end].sizes.push_back(end - begin);
      }
    }
    best = std::move(next);
  }
  return best[blocks].sizes;
}

// The embeddings are the first block and the head is the last; the others are the model's layers.
std::vector<int> stage_of_each_block(const Graph& graph, const Strategy& strategy) {
  std::vector<int> sizes = strategy.stage_layers;
  if (sizes.empty()) {
    sizes = balance(block_costs(graph), strategy.stages());
  } else {
    ++sizes.front();
    ++sizes.back();
  }

  std::vector<int> stages;
  for (int stage = 0; stage < std::ssize(sizes); ++stage) {
    stages.insert(stages.end(), sizes[stage], stage);
  }
  return stages;
}

}  // namespace

Graph assign_stages(Graph graph, const Strategy& strategy) {
  const std::vector<int> stage_of_block = stage_of_each_block(graph, strategy);
  for (Node& node : graph.nodes) {
    if (!is_per_step(node.phase)) node.stages = {stage_of_block.at(node.block)};
  }

  const auto holders = holders_of_parameters(graph, strategy.mesh.pp);
  std::vector<int> everyone(strategy.mesh.pp);
  std::iota(everyone.begin(), everyone.end(), 0);
  for (Node& node : graph.nodes) {
    if (!is_per_step(node.phase)) continue;
    const int parameter = parameter_of(graph, node);
    node.stages = parameter >= 0 ? holders[parameter] : everyone;
  }
  return graph;
}

}  // namespace plait
