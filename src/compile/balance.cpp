#include "compile/balance.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "compile/placement.h"
#include "graph/op.h"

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
// of squares breaks ties in favour of even stages. A stage begins at each of `cuts`.
std::vector<int> balance(const std::vector<double>& costs, int stages,
                         const std::vector<int>& cuts) {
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
        if (begin + 1 < end && std::ranges::count(cuts, begin + 1) > 0) break;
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

// Joins the cheapest branch to the one before it, or the first to the second, until each can have a
// stage.
void join_branches(std::vector<int>& starts, const std::vector<double>& costs, int stages) {
  while (std::ssize(starts) >= stages) {
    std::vector<double> sums(starts.size() + 1);
    for (int block = 0; block < std::ssize(costs); ++block) {
      sums[std::ranges::upper_bound(starts, block) - starts.begin()] += costs[block];
    }
    const std::ptrdiff_t cheapest = std::ranges::min_element(sums) - sums.begin();
    starts.erase(starts.begin() + std::max<std::ptrdiff_t>(cheapest - 1, 0));
  }
}

}  // namespace

std::vector<int> balance_blocks(const Graph& graph, int stages, std::vector<int> branches) {
  const std::vector<double> costs = block_costs(graph);
  join_branches(branches, costs, stages);
  return balance(costs, stages, branches);
}

std::vector<int> branch_starts(const Graph& model) {
  const int blocks = block_count(model);
  std::vector<int> block_of(model.values.size(), -1);
  std::vector<bool> has_waited(blocks);
  std::vector<bool> has_free_work(blocks);
  for (const Node& node : model.nodes) {
    const auto is_from_previous = [&](ValueId input) {
      return node.block > 0 && block_of[input] == node.block - 1;
    };
    if (std::ranges::any_of(node.inputs, is_from_previous)) has_waited[node.block] = true;
    if (node.op->flops != nullptr && !has_waited[node.block]) has_free_work[node.block] = true;
    for (const ValueId output : node.outputs) block_of[output] = node.block;
  }

  std::vector<int> starts;
  for (int block = 1; block < blocks; ++block) {
    if (has_free_work[block] || !has_waited[block]) starts.push_back(block);
  }
  return starts;
}

}  // namespace plait
