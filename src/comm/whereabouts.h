// What a rank is doing, kept where others can read it when the rank can no longer say so: its
// watchdog, and through shared memory its launcher.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace plait {

// A line of text with one writer. It takes no lock, as the writer may be killed at any moment.
class Whereabouts {
 public:
  static constexpr std::size_t longest = 127;

  void write(std::string_view doing);
  [[nodiscard]] std::string read() const;

 private:
  std::atomic<std::uint64_t> writes_ = 0;  // its last bit says which line is complete
  std::array<std::array<std::atomic<char>, longest + 1>, 2> lines_{};
};

// A rank is a thread, so these are about the calling thread.
std::shared_ptr<const Whereabouts> own_whereabouts();
void keep_whereabouts_in(std::shared_ptr<Whereabouts> place);
void note_task(std::string task);                     // such as "step 12"
void note_instruction(std::string_view instruction);  // within that task; empty between programs

// How a message about a rank ends: " [host node3, step 12, instruction `wait 22  # all_reduce`]".
std::string postmark(std::string_view host, std::string_view doing);

// That of the calling thread.
std::string own_postmark();

}  // namespace plait
