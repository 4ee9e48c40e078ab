#include "io/faults.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace plait {
namespace {

const Faults* in_force = nullptr;

bool fails(std::string_view call) {
  const int error = in_force == nullptr ? 0 : in_force->rule(call);
  if (error != 0) errno = error;
  return error != 0;
}

std::size_t shortened(std::size_t count) {
  return in_force == nullptr ? count : std::min(count, in_force->most_bytes);
}

}  // namespace

Faults::Faults(Rule rule, std::size_t most_bytes) : rule(std::move(rule)), most_bytes(most_bytes) {
  in_force = this;
}

Faults::~Faults() { in_force = nullptr; }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names.
extern "C" {

ssize_t __real_pread(int, void*, std::size_t, off_t);
ssize_t __real_pwrite(int, const void*, std::size_t, off_t);
int __real_fsync(int);
int __real_close(int);
int __real_rename(const char*, const char*);
long __real_syscall(long, long, long, long, long, long, long);

ssize_t __wrap_pread(int file, void* bytes, std::size_t count, off_t offset) {
  return fails("pread") ? -1 : __real_pread(file, bytes, shortened(count), offset);
}

ssize_t __wrap_pwrite(int file, const void* bytes, std::size_t count, off_t offset) {
  return fails("pwrite") ? -1 : __real_pwrite(file, bytes, shortened(count), offset);
}

int __wrap_fsync(int file) { return fails("fsync") ? -1 : __real_fsync(file); }

int __wrap_close(int file) { return __real_close(file) < 0 || fails("close") ? -1 : 0; }

int __wrap_rename(const char* from, const char* to) {
  return fails("rename") ? -1 : __real_rename(from, to);
}

// src/io makes one raw system call, to exchange two names.
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
  return fails("exchange") ? -1 : __real_syscall(number, a, b, c, d, e, f);
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace plait
