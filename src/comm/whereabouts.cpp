#include "comm/whereabouts.h"

#include <utility>

#include "base/error.h"
#include "comm/hosts.h"

namespace plait {
namespace {

struct Notes {
  std::shared_ptr<Whereabouts> place = std::make_shared<Whereabouts>();
  std::string task;
  std::string line;  // kept for its memory
};

Notes& own_notes() {
  thread_local Notes notes;
  return notes;
}

}  // namespace

void Whereabouts::write(std::string_view doing) {
  doing = doing.substr(0, longest);
  auto& line = lines_[(writes_ + 1) % 2];
  for (std::size_t i = 0; i < doing.size(); ++i) line[i].store(doing[i], std::memory_order_release);
  line[doing.size()].store('\0', std::memory_order_release);
  ++writes_;
}

std::string Whereabouts::read() const {
  while (true) {
    const std::uint64_t before = writes_;
    std::string doing;
    for (const char letter : lines_[before % 2]) {
      if (letter == '\0') break;
      doing += letter;
    }
    if (writes_ == before) return doing;
  }
}

std::shared_ptr<const Whereabouts> own_whereabouts() { return own_notes().place; }

void keep_whereabouts_in(std::shared_ptr<Whereabouts> place) {
  own_notes().place = std::move(place);
}

void note_task(std::string task) {
  own_notes().task = std::move(task);
  note_instruction({});
}

void note_instruction(std::string_view instruction) {
  auto& [place, task, line] = own_notes();
  line = task;
  if (!instruction.empty()) {
    line.append(task.empty() ? "" : ", ").append("instruction `").append(instruction).append("`");
  }
  place->write(line);
}

std::string postmark(std::string_view host, std::string_view doing) {
  return text(" [host {}{}{}]", host, doing.empty() ? "" : ", ", doing);
}

std::string own_postmark() { return postmark(host_name(), own_notes().place->read()); }

}  // namespace plait
