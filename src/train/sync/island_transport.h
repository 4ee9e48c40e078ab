// One island's ranks, as if they were all that there are.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"

namespace plait {

class IslandTransport final : public Transport {
 public:
  IslandTransport(Transport& world, int size)
      : world_(world), size_(size), first_(world.rank() / size_ * size_) {}

  [[nodiscard]] int rank() const override { return world_.rank() - first_; }
  [[nodiscard]] int size() const override { return size_; }

  std::unique_ptr<Communicator> group(const std::vector<int>& ranks) override {
    std::vector<int> in_world = ranks;
    for (int& rank : in_world) rank += first_;
    return world_.group(in_world);
  }

  // The other islands' ranks must call it too.
  std::vector<std::string> share(const std::string& message) override {
    const std::vector<std::string> all = world_.share(message);
    return {all.begin() + first_, all.begin() + first_ + size_};
  }

 private:
  Transport& world_;
  int size_;
  int first_;
};

}  // namespace plait
