// Where the ranks of a c10d job find each other: a key-value store behind a TCP port.
#pragma once

#include <memory>
#include <string>

namespace plait {

struct StoreAddress {
  std::string host = "127.0.0.1";
  int port = 0;
  std::string prefix;  // of all keys, since a store may outlive a job
};

// The store serves for as long as this lives.
struct StoreServer {
  StoreAddress address;
  std::shared_ptr<void> store;
};

// Takes a free port if the address has none. A store for 127.0.0.1 listens on loopback only.
StoreServer serve_store(StoreAddress address);

}  // namespace plait
