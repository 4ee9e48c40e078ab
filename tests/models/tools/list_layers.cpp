// Prints the matrix products, norms and dropout rates of a model in the order in which they run,
// for comparison with transformers. The argument is the text of a config.json.

#include <iostream>
#include <string_view>

#include "graph/op.h"
#include "models/model.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;

  for (const plait::Node& node : plait::build_model(argv[1], {}).nodes) {
    const std::string_view op = node.op->name;
    if (op == "matmul" || op == "head_loss") std::cout << "matmul\n";
    if (op.ends_with("_norm")) std::cout << "norm\n";
    if ((op == "dropout" || op == "attention") && node.attributes.number("rate") > 0) {
      std::cout << node.attributes.number("rate") << '\n';
    }
  }
}
