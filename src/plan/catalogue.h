// The GPUs and links that Plait knows by name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/cluster.h"

namespace plait {

struct Gpu {
  Processor processor;
  LinkKind link = LinkKind::pcie;  // how several are usually joined
  double nvlink_rate = 0;          // if `link` is another kind, that of a bridge between two cards
};

std::vector<std::string> gpu_names();

// Ignores case and punctuation, and takes any of a name's parts that include the model, so "h100",
// "A100-40GB" and "4090" all work. Where several GPUs match, the most usual one is meant.
std::optional<Gpu> known_gpu(std::string_view name);

// Refuses an unknown name.
Gpu find_gpu(std::string_view name);

std::string_view name_of(LinkKind kind);
LinkKind find_link_kind(std::string_view name);

constexpr bool is_network(LinkKind kind) { return kind >= LinkKind::infiniband; }

// With the rate, latency and share that are typical of the kind.
Link usual_link(LinkKind kind);

// Refuses a link that `count` of these cards cannot have.
Link link_between(const Gpu& gpu, int count, LinkKind kind);

// An InfiniBand port for each GPU where they have NVLink, and otherwise Ethernet.
Link usual_network(const Gpu& gpu, int gpus_per_node);

}  // namespace plait
