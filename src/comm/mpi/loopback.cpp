// A library that is preloaded into the mpirun of a one-host job. mpirun listens on every interface
// for daemons on other hosts, and has no setting against it, so this turns "any" into loopback.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" int bind(int socket, const sockaddr* address, socklen_t length) noexcept {
  sockaddr_in four{};
  sockaddr_in6 six{};
  const void* bound = address;

  if (length >= sizeof four && address->sa_family == AF_INET) {
    bound = std::memcpy(&four, address, length = sizeof four);
    if (four.sin_addr.s_addr == htonl(INADDR_ANY)) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  } else if (length >= sizeof six && address->sa_family == AF_INET6) {
    bound = std::memcpy(&six, address, length = sizeof six);
    if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr)) six.sin6_addr = in6addr_loopback;
  }
  return static_cast<int>(syscall(SYS_bind, socket, bound, length));
}
