#include "kernels/cpu/workspace.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/range.h"

namespace plait::cpu {
namespace {

constexpr Bytes cache_line = 64;

Pages map_pages(Bytes bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    fail("no memory for {} bytes of kernel scratch; lower --micro-batch or --seq", bytes);
  }
#ifdef MADV_HUGEPAGE
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(pages), Unmap{bytes}};
}

}  // namespace

void Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

Scratch::Scratch(Workspace& workspace) : workspace_(workspace), used_before_(workspace.used_) {
  if (workspace.used_ == 0 && workspace.most_used_ > workspace.capacity_) {
    workspace.block_ = map_pages(workspace.most_used_);
    workspace.capacity_ = workspace.most_used_;
    std::memset(workspace.block_.get(), 0, workspace.capacity_);  // takes its page faults now
  }
}

std::byte* Scratch::bytes(Bytes count) {
  const Bytes offset = workspace_.used_;
  const Bytes size = round_up(std::max<Bytes>(count, 1), cache_line);
  workspace_.used_ += size;
  workspace_.most_used_ = std::max(workspace_.most_used_, workspace_.used_);

  if (workspace_.used_ <= workspace_.capacity_) return workspace_.block_.get() + offset;
  return overflow_.emplace_back(map_pages(size)).get();
}

Matrix Scratch::matrix(std::int64_t rows, std::int64_t columns, DType dtype) {
  const Bytes pitch = (divide_up(columns * size_of(dtype), cache_line) | 1) * cache_line;
  return {{bytes(rows * pitch), dtype}, rows, columns, pitch / size_of(dtype)};
}

}  // namespace plait::cpu
