#include "base/error.h"
#include "base/strings.h"
#include "graph/op.h"
#include "graph/text.h"

namespace plait {
namespace {

// A double always has a point or an exponent, which is how the parser tells it from an integer.
std::string show(double number) {
  const std::string digits = text("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

std::string show(bool flag) { return flag ? "true" : "false"; }
std::string show(std::int64_t integer) { return std::to_string(integer); }
std::string show(int integer) { return std::to_string(integer); }
std::string show(const std::string& word) { return '"' + word + '"'; }

template <typename T>
std::string show(const std::vector<T>& items) {
  std::vector<std::string> words;
  words.reserve(items.size());
  for (const T& item : items) words.push_back(show(item));
  return "[" + join(words, " ") + "]";
}

std::vector<std::string> names_of(Axes axes) {
  std::vector<std::string> names;
  for (const Axis axis : all_axes) {
    if (axes.has(axis)) names.emplace_back(name_of(axis));
  }
  return names;
}

std::string clause(std::string_view keyword, Axes axes) {
  return axes.empty() ? "" : text(" {}({})", keyword, join(names_of(axes), " "));
}

std::string show(const Parameter& parameter) {
  const auto& [mean, deviation, zero_row] = parameter.initializer;
  std::string line = text("parameter {} {} init({} {} {})", show(parameter.name),
                          show(parameter.stored_shape), mean, deviation, zero_row);
  for (const std::string& alias : parameter.aliases) line += text(" alias({})", show(alias));
  if (parameter.may_be_new) line += " may_be_new";
  if (parameter.statistic) line += " statistic";
  return parameter.frozen ? line + " frozen" : line;
}

std::string declare(const Graph& graph, ValueId id) {
  const ValueInfo& value = graph.values[id];
  const Layout& layout = value.layout;

  std::vector<std::string> dims;
  for (const Dim& dim : value.type.shape) {
    std::string word = text("{}={}", dim.name, dim.size);
    if (dim.readers != 1) word += text("*{}", dim.readers);
    for (const std::string& axis : names_of(layout.split[dims.size()])) word += "@" + axis;
    if (dim.tiles != 1) word += text(" tile({} {})", dim.tile, dim.tiles);
    dims.push_back(word);
  }

  std::string line = text("%{} {}[{}]", id, name_of(value.type.dtype), join(dims, " "));
  if (!value.name.empty()) line += " " + show(value.name);
  if (value.lifetime != Lifetime::micro_batch) {
    line += text(" {}", lifetime_names.at(static_cast<std::size_t>(value.lifetime)));
  }
  line += clause("partial", layout.partial) + clause("stacked", layout.stacked);
  if (layout.flat != 1) line += text(" flat({})", layout.flat);
  if (layout.rotation != 0) line += text(" rotation({})", layout.rotation);
  if (value.parameter >= 0) line += text(" of({})", value.parameter);
  if (value.overwrites != no_value) line += text(" in(%{})", value.overwrites);
  return value.offloaded ? line + " offloaded" : line;
}

std::string heading(const Node& node) {
  return text("{} block({}){}:\n", phase_names.at(static_cast<std::size_t>(node.phase)), node.block,
              node.stages.empty() ? "" : " stages" + show(node.stages));
}

std::string call(const Node& node) {
  std::vector<std::string> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) inputs.push_back(text("%{}", input));

  std::vector<std::string> settings;
  for (const auto& [name, setting] : node.attributes.all()) {
    settings.push_back(name + "=" + std::visit([](const auto& v) { return show(v); }, setting));
  }
  return text("{}({}){}{}", node.op->name, join(inputs, " "), clause("over", node.over),
              settings.empty() ? "" : " {" + join(settings, " ") + "}");
}

}  // namespace

std::string to_text(const Graph& graph) {
  std::string out;
  for (const Parameter& parameter : graph.parameters) out += show(parameter) + "\n";

  const auto writers = writers_of(graph);
  std::vector<bool> declared(graph.values.size());
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    declared[id] = writers[id].empty() || graph.values[id].lifetime == Lifetime::run;
    if (declared[id]) out += "value " + declare(graph, id) + "\n";
  }

  std::string section;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (heading(node) != section) out += section = heading(node);

    std::vector<std::string> outputs;
    for (const ValueId output : node.outputs) {
      outputs.push_back(declared[output] ? text("%{}", output) : declare(graph, output));
      declared[output] = true;
    }
    out += text("  {}: {}{}\n", id, outputs.empty() ? "" : join(outputs, ", ") + " = ", call(node));
  }

  for (const auto& [name, value] : graph.results) out += text("result {} %{}\n", show(name), value);
  return out;
}

}  // namespace plait
