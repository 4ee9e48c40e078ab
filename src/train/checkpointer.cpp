#include "train/checkpointer.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "train/run_folder.h"

namespace plait {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Adds the time of its life to a total.
class Stopwatch {
 public:
  explicit Stopwatch(Seconds& total) : total_(total) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { total_ += Clock::now() - began_; }

 private:
  Seconds& total_;
  Clock::time_point began_ = Clock::now();
};

}  // namespace

Checkpointer::Checkpointer(const PreparedRun& run, StateAccess state, Transport& transport)
    : run_(run), state_(std::move(state)), transport_(transport), worker_(run.job.lazy) {}

void Checkpointer::start(const Manifest& manifest, const Path& checkpoints) {
  const Stopwatch stopwatch(stall_);
  const int rank = transport_.rank();
  ++count_;
  writer_.emplace(checkpoints, manifest, trained_among(run_.program.graph.parameters),
                  state_.slots);
  if (rank == 0) writer_->begin();
  transport_.share({});

  // Before the first step, state that is offloaded to the host has not yet taken its memory.
  if (count_ == 1) snapshot_ = Snapshot(room_for_snapshot(run_.job));
  snapshot_.clear();
  for (const std::string& slot : state_.slots) {
    state_.store(slot, [&](Slice slice) {
      slice.slot = slot;
      if (!snapshot_.keep(slice)) write(slice);
    });
  }

  const std::function<void()> await_reading = worker_.add([this] { write_snapshot(); });
  if (snapshot_.borrows()) {
    state_.lend([this, await_reading] {
      const Stopwatch waiting(stall_);
      await_reading();
    });
  }
  await_own_part_ = worker_.add([this, rank] {
    if (is_finite_ && !is_abandoned_) writer_->finish(rank);
  });
  if (rank == 0) worker_.add([this] { commit(); });
}

void Checkpointer::write(const Slice& slice) {
  if (!std::ranges::all_of(slice.values, [](float value) { return std::isfinite(value); }))
    is_finite_ = false;
  writer_->write(slice.slot, slice.parameter, slice.begin, slice.values);
}

void Checkpointer::write_snapshot() {
  for (const Slice& slice : snapshot_.slices()) {
    if (is_abandoned_) return;
    write(slice);
    worker_.show_progress();
  }
}

// A rank that has failed, or whose state is not finite, leaves no receipt.
void Checkpointer::commit() {
  for (int rank = 1; rank < transport_.size(); ++rank) {
    while (!is_abandoned_ && !writer_->collect(rank)) std::this_thread::sleep_for(5ms);
  }
  if (is_abandoned_ || !is_finite_) return;

  // A resumed run does not write these rows again, so they must outlast a power cut as well.
  File(RunPaths{run_.job.out}.metrics(), File::Mode::update).finish();
  writer_->commit();
}

bool Checkpointer::finish() {
  const Stopwatch stopwatch(stall_);
  if (writer_) {
    await_own_part_();
    if (std::ranges::count(transport_.share(is_finite_ ? "" : "spoiled"), "spoiled") > 0)
      is_abandoned_ = true;
  }
  worker_.add([] {})();
  writer_.reset();
  return !is_abandoned_;
}

bool Checkpointer::is_spoiled() {
  worker_.check();
  return !is_finite_;
}

void Checkpointer::afterwards(std::function<void()> task) {
  worker_.add([this, task = std::move(task)] {
    if (!is_abandoned_ && is_finite_) task();
  });
}

}  // namespace plait
