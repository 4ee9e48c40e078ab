// Schedules and programs as text. A program is its graph, followed by each rank's instructions:
//
//   rank:
//     compute 12 @0  # matmul
//     start 13 @0    # all_reduce
//     free %7 @0
#include "graph/text.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "base/strings.h"
#include "compile/program.h"
#include "compile/schedule.h"
#include "graph/op.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, 7> opcode_names = {"compute", "start", "wait",  "free",
                                                          "fetch",   "stash", "settle"};

constexpr std::array share_fields = {std::pair("tp_shares", &Mesh::tp_shares),
                                     std::pair("zero_shares", &Mesh::zero_shares)};

StageTask parse_task(Scanner& in, int rank, int ranks) {
  const std::string_view word = in.peek();
  constexpr std::array phases = {Phase::forward, Phase::backward, Phase::weight};
  const auto* const phase = std::ranges::find(phases, word[0], letter_of);

  int micro_batch = 0;
  int chunk = 0;
  auto read = std::from_chars(word.begin() + 1, word.end(), micro_batch);
  if (read.ptr != word.end() && *read.ptr == '.') {
    read = std::from_chars(read.ptr + 1, word.end(), chunk);
  }
  if (phase == phases.end() || read.ec != std::errc{} || read.ptr != word.end()) {
    in.reject("a task such as F0 or B2.1");
  }
  in.word();
  return {.phase = *phase, .stage = (chunk * ranks) + rank, .micro_batch = micro_batch};
}

Instruction parse_instruction(Scanner& in, const Program& program) {
  const auto* const name = std::ranges::find(opcode_names, in.peek());
  if (name == opcode_names.end()) in.reject("an instruction");
  in.word();

  Instruction instruction{.opcode = static_cast<Opcode>(name - opcode_names.begin())};
  if (is_about_buffer(instruction.opcode)) {
    in.expect("%");
    instruction.subject = in.index(std::ssize(program.graph.values));
  } else {
    instruction.subject = in.index(std::ssize(program.graph.nodes));
  }
  if (in.accept("@")) instruction.micro_batch = in.index(program.micro_batches);
  return instruction;
}

}  // namespace

std::string to_text(const Schedule& schedule) {
  std::string out;
  for (const std::vector<StageTask>& tasks : schedule) {
    std::vector<std::string> words;
    for (const auto& [phase, stage, micro_batch] : tasks) {
      words.push_back(text("{}{}", letter_of(phase), micro_batch));
      if (const std::size_t chunk = stage / schedule.size()) words.back() += text(".{}", chunk);
    }
    out += join(words, " ") + "\n";
  }
  return out;
}

Schedule parse_schedule(std::string_view text) {
  std::vector<Scanner> lines;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (lines.emplace_back(line, number).done()) lines.pop_back();
  }

  const int ranks = static_cast<int>(lines.size());
  Schedule schedule(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    while (!lines[rank].done()) schedule[rank].push_back(parse_task(lines[rank], rank, ranks));
  }
  return schedule;
}

std::string to_text(const Graph& graph, const Instruction& instruction) {
  const auto [opcode, subject, micro_batch] = instruction;
  const std::string_view name = opcode_names.at(static_cast<std::size_t>(opcode));
  const std::string when = micro_batch == whole_step ? "" : text(" @{}", micro_batch);
  if (is_about_buffer(opcode)) return text("{} %{}{}", name, subject, when);
  return text("{} {}{}  # {}", name, subject, when, graph.nodes[subject].op->name);
}

std::string to_text(const Program& program) {
  std::string out = "mesh";
  for (const Axis axis : all_axes) out += text(" {}={}", name_of(axis), program.mesh[axis]);
  for (const auto& [name, field] : share_fields) {
    if (!(program.mesh.*field).empty()) out += text(" {}", name);
    for (const int share : program.mesh.*field) out += text(" {}", share);
  }
  out += text("\nmicro_batches {}\n", program.micro_batches) + to_text(program.graph);

  for (const Instructions& instructions : program.ranks) {
    out += "rank:\n";
    for (const Instruction& instruction : instructions) {
      out += "  " + to_text(program.graph, instruction) + "\n";
    }
  }
  return out;
}

Program parse_program(std::string_view text) {
  constexpr int any = std::numeric_limits<int>::max();
  Scanner in(text);
  Program program;

  in.expect("mesh");
  for (const Axis axis : all_axes) {
    in.expect(name_of(axis));
    in.expect("=");
    program.mesh[axis] = in.index(any);
  }
  for (const auto& [name, field] : share_fields) {
    if (!in.accept(name)) continue;
    while (in.at_number()) (program.mesh.*field).push_back(in.index(any));
  }
  in.expect("micro_batches");
  program.micro_batches = in.index(any);
  program.graph = parse_graph(in);

  while (!in.done()) {
    in.expect("rank");
    in.expect(":");
    Instructions& instructions = program.ranks.emplace_back();
    while (!in.done() && in.peek() != "rank")
      instructions.push_back(parse_instruction(in, program));
  }
  return program;
}

}  // namespace plait
