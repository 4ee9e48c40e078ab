#include "runtime/transfers.h"

#include <algorithm>

#include "compile/groups.h"
#include "compile/placement.h"
#include "graph/op.h"

namespace plait {

// Every rank walks the same graph, so those that share groups form them in the same order.
Transfers::Transfers(const Program& program, Arena& arena, Transport& transport, Groups& groups,
                     bool lazy)
    : program_(program), arena_(arena), lazy_(lazy) {
  for (NodeId id = 0; id < std::ssize(program.graph.nodes); ++id) {
    const Node& node = program.graph.nodes[id];
    if (!node.op->transfer || !runs_on(node, arena.place().pp, program.mesh.pp)) continue;

    const auto [group, is_new] = groups.try_emplace(ranks_of(program, arena.place(), node));
    if (is_new) group->second = transport.group(group->first);
    group_of_[id] = group->second.get();
  }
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
