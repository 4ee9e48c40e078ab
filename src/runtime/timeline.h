// Records how one rank spends a step.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compile/program.h"

namespace plait {

// A transfer lasts from its start to the end of its wait, although its data may arrive sooner.
struct Activity {
  enum class Kind : std::uint8_t { compute, transfer, wait };

  Kind kind = Kind::compute;
  std::string name;
  std::chrono::system_clock::time_point begin;
  std::chrono::system_clock::time_point end;
};

class Timeline {
 public:
  Timeline(const Graph& graph, std::vector<Activity>& activities)
      : graph_(graph), activities_(activities) {}

  // Notes that `instruction` took the time since the one before it.
  void finished(const Instruction& instruction);

 private:
  using Clock = std::chrono::system_clock;

  void note_offload(const Instruction& instruction, Clock::time_point begin);

  const Graph& graph_;
  std::vector<Activity>& activities_;
  Clock::time_point last_ = Clock::now();
  std::map<std::pair<NodeId, int>, Clock::time_point> started_;
  std::map<BufferId, std::pair<Opcode, Clock::time_point>> moving_;
};

}  // namespace plait
