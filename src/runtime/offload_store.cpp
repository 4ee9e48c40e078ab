#include "runtime/offload_store.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "comm/descriptor.h"
#include "kernels/device.h"

namespace plait {
namespace {

class HostStore final : public OffloadStore {
 public:
  explicit HostStore(Bytes size) : memory_(open_device({})->allocate(size)) {}

  Wait read(Bytes offset, std::span<std::byte> to) override {
    std::copy_n(contents() + offset, to.size(), to.begin());
    return [] {};
  }

  Wait write(Bytes offset, std::span<std::byte> from) override {
    std::ranges::copy(from, contents() + offset);
    return [] {};
  }

  [[nodiscard]] std::byte* contents() const override { return memory_.get(); }

 private:
  Memory memory_;
};

constexpr std::string_view file_prefix = ".plait-offload-";

// A name lasts from the file's creation to its unlinking. So an old one was left by a crash in
// between.
Descriptor create_nameless_file(const Path& folder) {
  for (const Path& path : list_folder(folder)) {
    if (!path.filename().string().starts_with(file_prefix)) continue;
    std::error_code error;
    const auto written = std::filesystem::last_write_time(path, error);
    if (!error && written < std::chrono::file_clock::now() - std::chrono::minutes(1))
      ::unlink(path.c_str());
  }

  std::string name = (folder / text("{}XXXXXX", file_prefix)).string();
  const std::string action = text("create an offload file in {}", folder.string());
  Descriptor descriptor(::mkostemp(name.data(), O_CLOEXEC), action);
  ::unlink(name.c_str());
  return descriptor;
}

class DiskStore final : public OffloadStore {
 public:
  DiskStore(Path folder, Bytes size, std::unique_ptr<DiskQueue> queue)
      : folder_(std::move(folder)), file_(create_nameless_file(folder_)), queue_(std::move(queue)) {
    int status = 0;
    do {
      status = ::fallocate(file_.get(), 0, 0, size);
    } while (status != 0 && errno == EINTR);
    if (status != 0 && errno == EOPNOTSUPP) status = ::ftruncate(file_.get(), size);
    if (status != 0) give_up("reserve space for", last_error());

    is_direct_ = ::fcntl(file_.get(), F_SETFL, O_DIRECT) == 0;
  }

  Wait read(Bytes offset, std::span<std::byte> to) override {
    return start({DiskRequest::Kind::read, file_.get(), offset, to});
  }

  Wait write(Bytes offset, std::span<std::byte> from) override {
    return start({DiskRequest::Kind::write, file_.get(), offset, from});
  }

  [[nodiscard]] std::byte* contents() const override { return nullptr; }

 private:
  Wait start(const DiskRequest& request) {
    return [this, request, was_direct = is_direct_, outcome = queue_->submit(request)] {
      finish(request, outcome(), was_direct);
    };
  }

  void finish(DiskRequest request, std::int64_t result, bool was_direct) {
    const char* const verb = request.kind == DiskRequest::Kind::read ? "read" : "write";
    while (result != std::ssize(request.bytes)) {
      if (result > 0) {
        request.offset += result;
        request.bytes = request.bytes.subspan(result);
      } else if (result == -EINVAL && was_direct) {
        // The file system wants another alignment, or a short transfer has spoilt this one.
        ::fcntl(file_.get(), F_SETFL, 0);
        is_direct_ = false;
      } else if (result != -EINTR && result != -EAGAIN) {
        give_up(verb, result == 0 ? "it ends too early"
                                  : std::generic_category().message(static_cast<int>(-result)));
      }
      was_direct = is_direct_;
      result = queue_->submit(request)();
    }
  }

  [[noreturn]] void give_up(std::string_view verb, const std::string& cause) const {
    fail("cannot {} the offload file in {}: {}; check that disk, or choose another --offload-dir",
         verb, folder_.string(), cause);
  }

  Path folder_;
  Descriptor file_;
  bool is_direct_ = false;
  std::unique_ptr<DiskQueue> queue_;  // last, so that nothing is in flight when the file closes
};

}  // namespace

std::unique_ptr<OffloadStore> open_host_store(Bytes size) {
  return std::make_unique<HostStore>(size);
}

std::unique_ptr<OffloadStore> open_disk_store(const Path& folder, Bytes size,
                                              std::unique_ptr<DiskQueue> queue) {
  if (!queue) queue = open_uring_queue();
  if (!queue) queue = open_thread_queue();
  make_folder(folder);
  return std::make_unique<DiskStore>(folder, size, std::move(queue));
}

}  // namespace plait
