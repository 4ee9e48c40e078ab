#include <algorithm>

#include "graph/op.h"
#include "graph/text.h"

namespace plait {
namespace {

constexpr int most_values = 1 << 24;

class Parser {
 public:
  explicit Parser(Scanner& scanner) : in_(scanner) {}

  Graph parse() {
    while (true) {
      if (in_.accept("parameter")) {
        parameter();
      } else if (in_.accept("value")) {
        output();
      } else if (in_.accept("result")) {
        const std::string name = in_.quoted();
        graph_.results[name] = known_value();
      } else if (const auto phase = accept_one_of<Phase>(phase_names)) {
        heading(*phase);
      } else if (in_.at_number()) {
        node();
      } else {
        return std::move(graph_);
      }
    }
  }

 private:
  template <typename Enum, std::size_t count>
  std::optional<Enum> accept_one_of(const std::array<std::string_view, count>& names) {
    for (std::size_t i = 0; i < count; ++i) {
      if (in_.accept(names[i])) return static_cast<Enum>(i);
    }
    return std::nullopt;
  }

  // Reads `keyword(...)` if it comes next.
  template <typename Read>
  bool clause(std::string_view keyword, Read read) {
    if (!in_.accept(keyword)) return false;
    in_.expect("(");
    while (!in_.accept(")")) read();
    return true;
  }

  template <typename T>
  std::vector<T> list() {
    std::vector<T> items;
    in_.expect("[");
    while (!in_.accept("]")) {
      items.push_back(std::is_integral_v<T> ? static_cast<T>(in_.integer())
                                            : static_cast<T>(in_.number()));
    }
    return items;
  }

  Axes axis() {
    for (const Axis axis : all_axes) {
      if (in_.accept(name_of(axis))) return {axis};
    }
    in_.reject("an axis");
  }

  bool axes_clause(std::string_view keyword, Axes& axes) {
    return clause(keyword, [&] { axes = axes | axis(); });
  }

  void parameter() {
    Parameter parameter{.name = in_.quoted()};
    parameter.stored_shape = list<std::int64_t>();
    clause("init", [&] {
      parameter.initializer = {
          .mean = in_.number(), .deviation = in_.number(), .zero_row = in_.integer()};
    });
    while (clause("alias", [&] { parameter.aliases.push_back(in_.quoted()); })) {
    }
    parameter.may_be_new = in_.accept("may_be_new");
    parameter.statistic = in_.accept("statistic");
    parameter.frozen = in_.accept("frozen");
    graph_.parameters.push_back(parameter);
  }

  ValueId known_value() {
    in_.expect("%");
    const Scanner at = in_;
    const ValueId id = in_.index(most_values);
    if (id >= std::ssize(declared_) || !declared_[id]) at.reject("a value that is declared");
    return id;
  }

  // A value, and its declaration if this is its first mention.
  ValueId output() {
    in_.expect("%");
    const ValueId id = in_.index(most_values);
    if (id >= std::ssize(declared_)) {
      declared_.resize(id + 1);
      graph_.values.resize(id + 1);
    }
    if (!declared_[id]) graph_.values[id] = declaration();
    declared_[id] = true;
    return id;
  }

  ValueInfo declaration() {
    const std::optional<DType> dtype = parse_dtype(in_.peek());
    if (!dtype) in_.reject("an element type");
    in_.word();

    ValueInfo value{.type = {.dtype = *dtype}};
    Layout& layout = value.layout;
    in_.expect("[");
    while (!in_.accept("]")) {
      Dim dim{.name = std::string(in_.word())};
      in_.expect("=");
      dim.size = in_.integer();
      if (in_.accept("*")) dim.readers = in_.integer();

      Axes& split = layout.split.emplace_back();
      while (in_.accept("@")) split = split | axis();
      clause("tile", [&] {
        dim.tile = in_.index(most_values);
        dim.tiles = in_.index(most_values);
      });
      value.type.shape.push_back(dim);
    }

    if (in_.peek().starts_with('"')) value.name = in_.quoted();
    value.lifetime = accept_one_of<Lifetime>(lifetime_names).value_or(Lifetime::micro_batch);
    axes_clause("partial", layout.partial);
    axes_clause("stacked", layout.stacked);
    clause("flat", [&] { layout.flat = in_.index(most_values); });
    clause("rotation", [&] { layout.rotation = in_.index(most_values); });
    clause("of", [&] { value.parameter = in_.index(std::ssize(graph_.parameters)); });
    clause("in", [&] { value.overwrites = known_value(); });
    value.offloaded = in_.accept("offloaded");
    return value;
  }

  void heading(Phase phase) {
    section_ = {.phase = phase};
    clause("block", [&] { section_.block = in_.index(most_values); });
    if (in_.accept("stages")) section_.stages = list<int>();
    in_.expect(":");
  }

  Attributes::Setting setting() {
    if (in_.accept("true")) return true;
    if (in_.accept("false")) return false;
    if (in_.peek() == "[") return list<double>();
    if (in_.peek().starts_with('"')) return in_.quoted();
    if (in_.peek().find_first_of(".en") == std::string_view::npos) return in_.integer();
    return in_.number();
  }

  void node() {
    in_.expect(std::to_string(graph_.nodes.size()));
    in_.expect(":");

    Node node = section_;
    while (in_.peek() == "%") {
      node.outputs.push_back(output());
      if (!in_.accept(",")) in_.expect("=");
    }

    const auto op = std::ranges::find(ops_, in_.peek(), &Op::name);
    if (op == ops_.end()) in_.reject("an op");
    node.op = *op;
    clause(node.op->name, [&] { node.inputs.push_back(known_value()); });
    axes_clause("over", node.over);

    if (in_.accept("{")) {
      while (!in_.accept("}")) {
        const std::string name(in_.word());
        in_.expect("=");
        node.attributes = node.attributes.with(name, setting());
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

  Scanner& in_;
  Ops ops_ = all_ops();
  Graph graph_;
  std::vector<bool> declared_;
  Node section_;  // has the phase, block and stages of the last heading
};

}  // namespace

Graph parse_graph(Scanner& scanner) { return Parser(scanner).parse(); }

Graph parse_graph(std::string_view text) {
  Scanner scanner(text);
  Graph graph = parse_graph(scanner);
  if (!scanner.done()) scanner.reject("a parameter, value, node or result");
  return graph;
}

}  // namespace plait
