#include <utility>

#include "base/error.h"
#include "compile/images.h"
#include "compile/passes.h"
#include "compile/placement.h"
#include "graph/op.h"

namespace plait {
namespace {

const Type scalar{.dtype = DType::fp32};

// Each trained parameter's fp32 weight. Where the model computes in another type, what it reads
// becomes a copy that is made once a step.
Values master_weights(Builder& builder) {
  Graph& graph = builder.graph();
  const std::vector<Node> body = std::exchange(graph.nodes, {});
  builder.move_to(Phase::prepare, 0);

  Values masters;
  for (ValueId id = 0, end = std::ssize(graph.values); id < end; ++id) {
    ValueInfo master = graph.values[id];
    if (!is_trained_state(graph, master)) continue;
    if (master.type.dtype == DType::fp32) {
      masters.push_back(builder.value(id));
      continue;
    }
    master.type.dtype = DType::fp32;
    masters.push_back(builder.value(graph.add(master)));
    graph.values[id].name.clear();
    graph.values[id].lifetime = Lifetime::step;
    builder.emit_into(op::copy, {}, {masters.back()}, {builder.value(id)});
  }

  graph.nodes.insert(graph.nodes.end(), body.begin(), body.end());
  return masters;
}

const Parameter& parameter_of(Value weight) {
  const Graph& graph = weight.builder().graph();
  return graph.parameters[graph.values[weight.id()].parameter];
}

Value gradient_of(Value weight) {
  const auto& results = weight.builder().graph().results;
  const std::string name = gradient_name(parameter_of(weight), weight.shape());
  if (!results.contains(name)) refuse("the loss does not depend on the parameter '{}'", name);
  return weight.builder().value(results.at(name));
}

Value state_like(Value weight, const std::string& slot, DType dtype) {
  Graph& graph = weight.builder().graph();
  ValueInfo state = graph.values[weight.id()];
  state.name = slot;
  state.type.dtype = dtype;
  return weight.builder().value(graph.add(state));
}

// `step` has the clipping factor, the rate and, for AdamW, the update's number.
void update(Value weight, const Values& step, const Optimizer& optimizer) {
  Builder& builder = weight.builder();
  Values inputs = step;
  inputs.insert(inputs.begin(), gradient_of(weight));
  const double decay = parameter_of(weight).stored_shape.size() > 1 ? optimizer.weight_decay : 0;

  if (optimizer.kind == OptimizerKind::sgd) {
    builder.emit_into(op::sgd, {{"weight_decay", decay}}, inputs, {weight});
    return;
  }
  const Attributes settings{{"beta1", optimizer.beta1},
                            {"beta2", optimizer.beta2},
                            {"eps", optimizer.eps},
                            {"weight_decay", decay}};
  builder.emit_into(op::adamw, settings, inputs,
                    {weight, state_like(weight, "exp_avg", optimizer.moments),
                     state_like(weight, "exp_avg_sq", optimizer.moments)});
}

}  // namespace

Graph add_master_weights(Graph graph) {
  Builder builder(std::move(graph));
  master_weights(builder);
  return std::move(builder.graph());
}

Graph add_optimizer(Graph graph, const Optimizer& optimizer) {
  Builder builder(std::move(graph));
  Values weights;
  Values statistics;
  for (const Value& state : master_weights(builder)) {
    (parameter_of(state).statistic ? statistics : weights).push_back(state);
  }
  builder.move_to(Phase::update, 0);

  const Value squares =
      builder.value(builder.graph().add({.type = scalar, .lifetime = Lifetime::sum}));
  for (const Value& weight : weights) {
    builder.emit_into(op::total, {{"squared", true}}, {gradient_of(weight)}, {squares});
  }

  const Value loss_sum = builder.value(builder.graph().results.at("loss"));
  const Value loss_scale = builder.input("loss_scale", scalar, Lifetime::step);
  const Values clipped = builder.emit(op::clip, {{"limit", optimizer.clip}},
                                      {squares, loss_sum, loss_scale}, {scalar, scalar});

  Values step = {clipped[1], builder.input("rate", scalar, Lifetime::step)};
  if (optimizer.kind == OptimizerKind::adamw) {
    step.push_back(builder.input("update", scalar, Lifetime::step));
  }
  for (const Value& weight : weights) update(weight, step, optimizer);
  update_statistics(statistics, clipped[1], loss_scale);
  return builder.finish({{"loss", loss_sum}, {"grad_norm", clipped[0]}, {"factor", clipped[1]}});
}

}  // namespace plait
