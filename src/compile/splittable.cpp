#include "compile/splittable.h"

#include <algorithm>

#include "base/error.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

void require_no_height(const Graph& model) {
  for (const ValueInfo& value : model.values) {
    if (value.parameter < 0 || std::ranges::count(value.type.shape, role::height, &Dim::name) == 0)
      continue;
    refuse("--cp takes the 'height' of '{}' for an image's; give that dimension another name",
           model.parameters[value.parameter].name);
  }
}

// The dimensions of which neighbours along tp both hold an index.
Shape shared_dims(const Graph& model, const Mesh& mesh) {
  Shape dims;
  for (const ValueInfo& value : model.values) {
    for (const Dim& dim : value.type.shape) {
      if (dim.readers > 1 && std::ranges::count(dims, dim) == 0) dims.push_back(dim);
    }
  }
  const Layout split{.split = {Axes{Axis::tp}}};
  std::erase_if(dims, [&](const Dim& dim) { return !shares_overlap({dim}, split, mesh); });
  return dims;
}

// Each holder of an index has a part of its gradient, and only a weight's parts are ever summed. So
// a node must be split along the dimension, and must keep it.
bool keeps_split(const Graph& model, const Node& node, const Dim& shared) {
  const auto has_it = [&](ValueId input) {
    return std::ranges::count(model.shape(input), shared) > 0;
  };
  if (std::ranges::none_of(node.inputs, has_it)) return true;

  const Signature signature = node.op->signature(model, node);
  std::string letters;  // of all heads
  for (const auto& [letter, dim] : lettered_dims(model, node, signature)) {
    if (dim.name == role::heads || dim.name == role::kv_heads) letters += letter;
  }
  return letters.find_first_not_of(letters[0]) == std::string::npos &&
         signature.whole.find(letters[0]) == std::string::npos &&
         signature.outputs[0].find(letters[0]) != std::string::npos;
}

void require_sharable(const Graph& model, const Dim& shared, const Mesh& mesh) {
  const auto reject = [&](const std::string& remedy) {
    refuse(
        "under --tp {} ranks share some of the model's '{}'; {}, or use equal shares and a --tp "
        "that divides {}",
        mesh.tp, shared.name, remedy, shared.size);
  };
  if (shared.name != role::kv_heads) reject("call them kv_heads");

  // Of the elements that it shares, a rank owns one run.
  for (const ValueInfo& value : model.values) {
    if (value.parameter < 0 || is_frozen(model, value)) continue;
    const Shape& shape = value.type.shape;
    if (std::ranges::count(shape, shared) == 0 || shape[0] == shared) continue;
    reject(text("make that the first dimension of '{}'", model.parameters[value.parameter].name));
  }
  for (const Node& node : model.nodes) {
    if (!keeps_split(model, node, shared))
      reject(text("let no {} mix them with each other or with other heads", node.op->name));
  }
}

}  // namespace

void require_splittable(const Graph& model, const Mesh& mesh) {
  if (mesh.cp > 1) require_no_height(model);
  if (mesh.tp == 1) return;
  for (const Dim& shared : shared_dims(model, mesh)) require_sharable(model, shared, mesh);
}

}  // namespace plait
