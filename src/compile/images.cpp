#include "compile/images.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "graph/image_ops.h"

namespace plait {
namespace {

// The most rows that a band reads beyond either of its ends, if its neighbours have that many.
std::optional<std::int64_t> halo_rows(const Window& window, std::int64_t input_rows,
                                      std::int64_t output_rows, int bands) {
  if (std::min(input_rows, output_rows) < bands) return std::nullopt;

  const Range image{.end = input_rows};
  std::int64_t halo = 0;
  for (int band = 0; band < bands; ++band) {
    const Range own = even_part(image, band, bands);
    const Range made = even_part({.end = output_rows}, band, bands);
    const Range read = intersect(image, window.rows_for(made));
    halo = std::max({halo, own.begin - read.begin, read.end - own.end});
  }
  return halo <= input_rows / bands ? std::optional(halo) : std::nullopt;
}

void add_halo(Builder& builder, Node& node, int bands) {
  const Value x = builder.value(node.inputs[0]);
  const std::optional<std::int64_t> halo =
      halo_rows(Window::of(node.attributes), x.dim(1).size,
                builder.value(node.outputs[0]).dim(1).size, bands);
  if (!halo) return;
  node.attributes = node.attributes.with("banded", true);
  if (halo == 0) return;

  Type edge = x.type();
  edge.shape[1].size = *halo * bands;
  const Values edges = builder.emit(op::edges, {}, {x}, {edge, edge});
  node.inputs.push_back(shifted(edges[1], /*back=*/false).id());
  node.inputs.push_back(shifted(edges[0], /*back=*/true).id());
}

// Rows of text are padded until each rank has some keys, but an image's patches are not.
void require_keys(const Dim& keys, int ranks) {
  if (keys.size >= ranks) return;
  refuse("--cp {0} exceeds the {1} tokens of an image; use --cp {1} or less", ranks, keys.size);
}

}  // namespace

Graph add_halos(Graph model, int bands) {
  if (bands == 1) return model;
  return rewrite(std::move(model), [&](Builder& builder, Node& node) {
    if (node.op == &op::convolution || node.op == &op::max_pool) add_halo(builder, node, bands);
    if (node.op == &op::attention) require_keys(builder.value(node.inputs[1]).dim(1), bands);
  });
}

Graph use_batch_statistics(Graph model, const Mesh& mesh) {
  return rewrite(std::move(model), [&](Builder& builder, Node& node) {
    const Graph& graph = builder.graph();
    if (node.op != &op::batch_norm) return;
    const Parameter& mean = graph.parameters[graph.values[node.inputs[3]].parameter];
    const Parameter& variance = graph.parameters[graph.values[node.inputs[4]].parameter];
    if (mean.frozen != variance.frozen) {
      refuse("only one of {} and {} is frozen; freeze both, or neither", mean.name, variance.name);
    }
    if (mean.frozen) return;

    const Value x = builder.value(node.inputs[0]);
    const Shape parts = {{"replica", mesh.dp}, {"band", mesh.cp}, {"moment", 3}, x.dim(3)};
    node.op = &op::normalize;
    node.inputs.push_back(
        builder.emit(op::moments, {}, {x}, {{.dtype = DType::fp32, .shape = parts}})[0].id());
  });
}

void update_statistics(const Values& statistics, Value factor, Value loss_scale) {
  if (statistics.empty()) return;
  Builder& builder = factor.builder();
  const Values step = builder.emit(op::statistics_step, {{"momentum", usual_momentum}},
                                   {factor, loss_scale}, {factor.type(), factor.type()});

  for (const Value& statistic : statistics) {
    const Graph& graph = builder.graph();
    const std::string& name = graph.parameters[graph.values[statistic.id()].parameter].name;
    const Value distance = builder.value(graph.results.at(name));
    builder.emit_into(op::sgd, {{"weight_decay", 0.0}}, {distance, step[0], step[1]}, {statistic});
  }
}

}  // namespace plait
