// What the compiler produces: for each pipeline rank, the instructions of one training step. Ranks
// that differ only along dp, cp and tp run the same list on different shares.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace plait {

enum class Opcode : std::uint8_t {
  compute,  // runs a node's kernel
  start,    // starts a node's transfer
  wait,     // waits for that transfer
  free,     // releases a value's buffer, which its first use allocated
  fetch,    // allocates an offloaded value's buffer, and starts to fill it from its home
  stash,    // starts to copy that buffer to its home
  settle,   // waits for that fetch or stash
};

// Whether an instruction's subject is a value, and not a node.
constexpr bool is_about_buffer(Opcode opcode) { return opcode >= Opcode::free; }

// Stands for the micro-batch of what happens once a step.
constexpr int whole_step = -1;

struct Instruction {
  Opcode opcode = Opcode::compute;
  int subject = 0;  // a NodeId, or a ValueId
  int micro_batch = whole_step;

  bool operator==(const Instruction&) const = default;
};

using Instructions = std::vector<Instruction>;

struct Program {
  Mesh mesh;
  int micro_batches = 1;
  Graph graph;
  std::vector<Instructions> ranks;  // by place along pp

  bool operator==(const Program&) const = default;
};

// A buffer holds one value, for one micro-batch if it lasts no longer, and then those that
// overwrite it. It has the name of the first.
struct BufferId {
  ValueId value = 0;
  int micro_batch = whole_step;

  auto operator<=>(const BufferId&) const = default;
};

BufferId buffer_of(const Graph& graph, ValueId value, int micro_batch);

// An update of offloaded state runs on the host, and takes offloaded operands from their homes.
bool runs_on_host(const Graph& graph, const Node& node);

// The buffers on the device that an instruction touches: a node's inputs and then its outputs.
std::vector<BufferId> buffers_of(const Graph& graph, const Instruction& instruction);

// Results, and state that stays on the device, are never freed.
bool outlives_step(const Graph& graph, BufferId buffer);

std::string to_text(const Graph& graph, const Instruction& instruction);
std::string to_text(const Program& program);
Program parse_program(std::string_view text);

}  // namespace plait
