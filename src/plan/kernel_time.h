// What a node's kernel has to do on one rank, and how long a processor takes for it.
#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "plan/cluster.h"

namespace plait {

// How much of the graph's values a rank has. Of equal shares that differ by rounding, it has the
// largest.
struct Portion {
  Mesh mesh;
  double rows = 1;  // in a micro-batch, on average
  Place place;
};

double size_in(const Portion& portion, const ValueInfo& value, std::size_t dim);
double elements_in(const Portion& portion, const ValueInfo& value);
double bytes_in(const Portion& portion, const ValueInfo& value);

struct KernelWork {
  enum class Kind : std::uint8_t { stream, product, attention, other };

  Kind kind = Kind::stream;
  DType dtype = DType::fp32;
  double flops = 0;
  double bytes = 0;   // of the operands, counting a sum twice
  double logits = 0;  // that the loss turns into gradients

  // A product is [rows, depth] by [depth, columns]. For attention the columns are the keys.
  double rows = 0;
  double columns = 0;
  double depth = 0;
  bool is_transposed = false;
};

KernelWork work_of(const Graph& graph, const Node& node, const Portion& portion);

double kernel_seconds(const KernelWork& work, const Processor& processor);

}  // namespace plait
