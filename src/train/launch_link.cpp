#include "train/launch_link.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace plait {
namespace {

// What a rank sends: first a greeting, then its outcome.
struct Packet {
  static constexpr int greeting = -1;

  int rank = 0;
  int status = greeting;
  std::array<char, 8192> cause{};
};

// What the launcher sends: one byte, with its stdout, its stderr and the file that holds the
// rank's whereabouts attached.
struct Streams {
  using Numbers = std::array<int, 3>;

  char byte = 0;
  iovec payload = {.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Numbers))> control{};
  msghdr message = {.msg_iov = &payload,
                    .msg_iovlen = 1,
                    .msg_control = control.data(),
                    .msg_controllen = control.size()};
};

// A new file is all zeros, as is a new Whereabouts.
std::shared_ptr<Whereabouts> map_whereabouts(const Descriptor& file) {
  constexpr std::string_view action = "share memory between the launcher and a rank";
  check_call(ftruncate(file.get(), sizeof(Whereabouts)), action);
  void* memory =
      mmap(nullptr, sizeof(Whereabouts), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) check_call(-1, action);
  return {static_cast<Whereabouts*>(memory),
          [](Whereabouts* mapped) { munmap(mapped, sizeof(Whereabouts)); }};
}

void send_streams(int socket, const Descriptor& whereabouts) {
  const Streams::Numbers numbers = {STDOUT_FILENO, STDERR_FILENO, whereabouts.get()};
  Streams streams;
  cmsghdr* header = CMSG_FIRSTHDR(&streams.message);
  header->cmsg_len = CMSG_LEN(sizeof numbers);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), numbers.data(), sizeof numbers);

  // A rank that has died already is found out by the next read.
  if (sendmsg(socket, &streams.message, MSG_NOSIGNAL) < 0 && errno != EPIPE) {
    check_call(-1, "pass the terminal to a rank");
  }
}

void adopt_streams(int socket) {
  constexpr std::string_view action = "take over the launcher's terminal";
  Streams::Numbers numbers{};
  Streams streams;
  check_call(recvmsg(socket, &streams.message, MSG_CMSG_CLOEXEC), action);
  const cmsghdr* header = CMSG_FIRSTHDR(&streams.message);
  if (header == nullptr || header->cmsg_len != CMSG_LEN(sizeof numbers)) {
    fail("cannot {}: the launcher has ended", action);
  }
  std::memcpy(numbers.data(), CMSG_DATA(header), sizeof numbers);

  std::fflush(nullptr);
  check_call(dup2(Descriptor(numbers[0], action).get(), STDOUT_FILENO), action);
  check_call(dup2(Descriptor(numbers[1], action).get(), STDERR_FILENO), action);
  keep_whereabouts_in(map_whereabouts(Descriptor(numbers[2], action)));
}

Descriptor open_socket() {
  return {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "open a socket to the launcher"};
}

// An abstract name starts with a zero byte, and leaves no file behind.
constexpr socklen_t name_offset = offsetof(sockaddr_un, sun_path) + 1;

}  // namespace

int announce(const Outcome& outcome) {
  if (outcome.status == 0) return 0;
  // A progress bar may be on the terminal's last line.
  const char* clear = isatty(STDERR_FILENO) != 0 ? "\r\033[K" : "";
  std::fputs(text("{}plait: error: {}\n", clear, outcome.cause).c_str(), stderr);
  return outcome.status;
}

void RankLink::read() {
  Packet packet;
  if (recv(socket.get(), &packet, sizeof packet, 0) != sizeof packet) {
    socket = {};
    return;
  }
  rank = packet.rank;
  packet.cause.back() = '\0';
  if (packet.status != Packet::greeting && !outcome) {
    outcome = {.status = packet.status, .cause = packet.cause.data()};
  }
}

LinkListener::LinkListener() : socket_(open_socket()) {
  constexpr std::string_view action = "listen for the ranks";
  sockaddr_un address = {.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;

  // Given no name, the kernel picks a free one.
  check_call(bind(socket(), generic, sizeof address.sun_family), action);
  check_call(listen(socket(), SOMAXCONN), action);
  check_call(getsockname(socket(), generic, &length), action);
  name_.assign(&address.sun_path[1], length - name_offset);
}

std::optional<RankLink> LinkListener::accept() const {
  Descriptor link(accept4(socket(), nullptr, nullptr, SOCK_CLOEXEC), "accept a rank");
  ucred peer{};
  socklen_t length = sizeof peer;
  check_call(getsockopt(link.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length), "identify a rank");
  if (peer.uid != geteuid()) return std::nullopt;

  const Descriptor file(memfd_create("plait-whereabouts", MFD_CLOEXEC), "share memory with a rank");
  send_streams(link.get(), file);
  return RankLink{
      .socket = std::move(link), .process = peer.pid, .whereabouts = map_whereabouts(file)};
}

LauncherLink::LauncherLink(const std::string& name, int rank)
    : socket_(open_socket()), rank_(rank) {
  const std::string action = text("reach the launcher that {} names", launcher_variable);
  sockaddr_un address = {.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  check_call(connect(socket_.get(), reinterpret_cast<sockaddr*>(&address), name_offset + length),
             action);
  report({.status = Packet::greeting});
  adopt_streams(socket_.get());

  // The launcher sends nothing more, so whatever wakes this thread is the end of the link.
  lifeline_ = std::jthread([socket = socket_.get()](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [socket] { shutdown(socket, SHUT_RD); });
    pollfd watched = {.fd = socket, .events = POLLIN};
    while (poll(&watched, 1, -1) < 0) {
    }
    if (!stop.stop_requested()) std::_Exit(1);
  });
}

void LauncherLink::report(const Outcome& outcome) const {
  Packet packet = {.rank = rank_, .status = outcome.status};
  outcome.cause.copy(packet.cause.data(), packet.cause.size() - 1);
  send(socket_.get(), &packet, sizeof packet, MSG_NOSIGNAL);  // the lifeline handles a failure
}

}  // namespace plait
