#include "comm/c10d_store.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>

#include "comm/descriptor.h"

namespace plait {
namespace {

// The watchdog decides when a wait has been too long, because it can tell busy from stuck.
constexpr std::chrono::hours for_ever(24 * 20);

// Left to itself, TCPStore listens on every interface. Fills in the port if it is 0.
Descriptor listen_on_loopback(int& port) {
  const std::string action = text("listen on 127.0.0.1:{} for the other ranks", port);
  Descriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), action);
  const int yes = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);

  sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  check_call(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), length), action);
  check_call(listen(listener.get(), SOMAXCONN), action);
  check_call(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &length), action);
  port = ntohs(address.sin_port);
  return listener;
}

}  // namespace

StoreServer serve_store(StoreAddress address) {
  c10d::TCPStoreOptions options = {.isServer = true, .waitWorkers = false, .useLibUV = false};
  if (address.host == StoreAddress().host) {
    options.masterListenFd = listen_on_loopback(address.port).release();
  }
  options.port = static_cast<std::uint16_t>(address.port);

  const auto store = explained(text("serving a store on port {}", address.port), [&] {
    return std::make_shared<c10d::TCPStore>(address.host, options);
  });
  address.port = store->getPort();
  return {.address = address, .store = store};
}

StorePointer connect_to_store(const StoreAddress& address, const std::string& part,
                              const Timeout& timeout) {
  const std::chrono::duration<double> seconds(std::max(timeout.seconds, 60.0));
  return explained(text("connecting to the store at {}:{}", address.host, address.port), [&] {
    auto store = c10::make_intrusive<c10d::TCPStore>(
        address.host, c10d::TCPStoreOptions{
                          .port = static_cast<std::uint16_t>(address.port),
                          .timeout = std::chrono::duration_cast<std::chrono::milliseconds>(seconds),
                          .useLibUV = false});
    store->setTimeout(for_ever);
    return c10::make_intrusive<c10d::PrefixStore>(address.prefix + "/" + part, std::move(store));
  });
}

// Each rank draws a new ticket, and rank 0 answers all tickets until enough ranks have joined. The
// answers to those of earlier jobs go unread.
std::int64_t agree_on_attempt(c10d::Store& store, int rank, int ranks) {
  const auto answer_to = [](std::int64_t ticket) { return text("answer {}", ticket); };
  const auto joined = [](std::int64_t attempt) { return text("joined {}", attempt); };
  return explained("meeting the other ranks", [&] {
    if (rank != 0) {
      const std::int64_t attempt = std::stoll(store.get_to_str(answer_to(store.add("tickets", 1))));
      store.add(joined(attempt), 1);
      return attempt;
    }

    const std::int64_t attempt = store.add("attempts", 1);
    for (std::int64_t answered = 0; store.add(joined(attempt), 0) < ranks - 1;) {
      for (const std::int64_t drawn = store.add("tickets", 0); answered < drawn;) {
        store.set(answer_to(++answered), std::to_string(attempt));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return attempt;
  });
}

// A rank's pulse stays in the store until its next, which differs in the number that leads it.
PulseLine pulse_line(const StorePointer& store, int rank) {
  return {.send =
              [=, sent = std::int64_t{0}](const Pulse& pulse) mutable {
                store->set(std::to_string(rank), text("{} {}", ++sent, pulse));
              },
          .receive =
              [=, seen = std::map<int, std::string>()](int from) mutable -> std::optional<Pulse> {
            const std::string key = std::to_string(from);
            if (!store->check({key})) return std::nullopt;
            const std::string latest = store->get_to_str(key);
            if (latest == std::exchange(seen[from], latest)) return std::nullopt;
            return latest.substr(latest.find(' ') + 1);
          }};
}

}  // namespace plait
