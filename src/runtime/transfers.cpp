#include "runtime/transfers.h"

#include <algorithm>

#include "compile/placement.h"
#include "graph/op.h"

namespace plait {
namespace {

bool is_between_stages(const Node& node) { return node.op == &op::send || node.op == &op::receive; }

int peer_of(const Node& node) { return static_cast<int>(node.attributes.integer("peer")); }

// The size of ZeRO's groups, if the node takes or gives a flat value.
int flat_of(const Graph& graph, const Node& node) {
  if (is_between_stages(node)) return 1;
  return std::max(graph.values[node.inputs[0]].layout.flat,
                  graph.values[node.outputs[0]].layout.flat);
}

// A flat value is gathered and scattered within a group, and summed between like parts of all
// groups.
bool takes_part(const Graph& graph, const Node& node, int own_dp, int dp) {
  const int flat = flat_of(graph, node);
  if (flat == 1) return true;
  return node.op == &op::all_reduce ? dp % flat == own_dp % flat : dp / flat == own_dp / flat;
}

}  // namespace

// Every rank walks the same graph, so those that share groups form them in the same order.
Transfers::Transfers(const Program& program, Arena& arena, Transport& transport, Groups& groups,
                     bool lazy)
    : program_(program), arena_(arena), lazy_(lazy) {
  for (NodeId id = 0; id < std::ssize(program.graph.nodes); ++id) {
    const Node& node = program.graph.nodes[id];
    if (!node.op->transfer || !runs_on(node, arena.place().pp, program.mesh.pp)) continue;

    const auto [group, is_new] = groups.try_emplace(ranks_of(node));
    if (is_new) group->second = transport.group(group->first);
    group_of_[id] = group->second.get();
  }
}

std::vector<int> Transfers::ranks_of(const Node& node) const {
  std::vector<int> pipeline_ranks = {arena_.place().pp};
  if (node.over.has(Axis::pp)) pipeline_ranks = node.stages;
  if (is_between_stages(node)) pipeline_ranks.push_back(peer_of(node));

  std::vector<int> ranks;
  for (Place place : places_along(program_.mesh, arena_.place(), node.over - Axes{Axis::pp})) {
    if (!takes_part(program_.graph, node, arena_.place().dp, place.dp)) continue;
    for (const int pp : pipeline_ranks) {
      place.pp = pp;
      ranks.push_back(rank_at(program_.mesh, place));
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

Buffer Transfers::buffer(const View& view) const {
  const DType dtype = view.type.dtype;
  return {.data = view.data, .count = arena_.bytes(view) / size_of(dtype), .dtype = dtype};
}

std::vector<std::int64_t> Transfers::counts(const View& whole, int flat) const {
  std::vector<std::int64_t> counts;
  for (const Share& share :
       buffer_shares(whole.type.shape, whole.layout, program_.mesh, arena_.place())) {
    for (const Range& part :
         parts_by_share(element_count(share), flat, program_.mesh.zero_shares)) {
      counts.push_back(part.size());
    }
  }
  return counts;
}

Wait Transfers::begin(NodeId id, int micro_batch) {
  const Node& node = program_.graph.nodes[id];
  Communicator& group = *group_of_.at(id);
  const int flat = flat_of(program_.graph, node);
  const auto input = [&] { return arena_.read(node.inputs[0], micro_batch); };
  const auto output = [&] { return arena_.write(node.outputs[0], micro_batch); };

  if (node.op == &op::all_reduce) {
    std::vector<Buffer> buffers;
    buffers.reserve(node.inputs.size());
    for (const ValueId value : node.inputs)
      buffers.push_back(buffer(arena_.read(value, micro_batch)));
    if (!node.attributes.all().contains("servers")) return group.all_reduce(std::move(buffers));
    return group.reduce_on_servers(std::move(buffers),
                                   static_cast<int>(node.attributes.integer("servers")));
  }
  if (node.op == &op::all_gather) {
    return group.all_gather(buffer(input()), buffer(output()), counts(output(), flat));
  }
  if (node.op == &op::reduce_scatter) {
    return group.reduce_scatter(buffer(input()), buffer(output()), counts(input(), flat));
  }
  if (node.op == &op::shift) {
    const int ring = program_.mesh.cp;
    const int own = arena_.place().cp;
    const int ahead = node.attributes.flag("back") ? ring - 1 : 1;
    return group.exchange(buffer(input()), (own + ahead) % ring, buffer(output()),
                          (own + ring - ahead) % ring);
  }

  const int peer = peer_of(node) > arena_.place().pp ? 1 : 0;
  return node.op == &op::send ? group.exchange(buffer(input()), peer, {}, no_peer)
                              : group.exchange({}, no_peer, buffer(output()), peer);
}

void Transfers::start(NodeId node, int micro_batch) {
  if (lazy_) {
    put_off_.emplace_back(node, micro_batch);
  } else {
    in_flight_[{node, micro_batch}] = begin(node, micro_batch);
  }
}

void Transfers::wait(NodeId node, int micro_batch) {
  if (const auto started = in_flight_.extract({node, micro_batch})) {
    started.mapped()();
    return;
  }

  // Earlier transfers go first, each blocking until it is done, just as the verifier assumes.
  while (std::ranges::find(put_off_, Key{node, micro_batch}) != put_off_.end()) {
    begin(put_off_.front().first, put_off_.front().second)();
    put_off_.pop_front();
  }
}

}  // namespace plait
