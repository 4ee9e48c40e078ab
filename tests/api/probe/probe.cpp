// The program that test_processes.py starts. Its processes part ways as its argument says.
#include <iostream>
#include <stdexcept>

#include "api/plait.h"

namespace {

using namespace plait;

Value model(const Scope& root) {
  const Words words(root / "words", {role::vocab, 11}, {"embed", 4}, {});
  return words.loss(root, words.embed(input(root, "tokens")));
}

void train(std::string_view slip) {
  Engine engine(define_model(model),
                {.batch = 2, .seq = 2, .device = DeviceKind::cpu, .threads = 1});
  const auto slips = [&](std::string_view kind) { return slip == kind && !engine.leads(); };

  if (slips("throw")) throw std::runtime_error("the loader has failed");
  if (slips("call")) std::ignore = engine.weights();
  const std::vector<std::vector<std::int32_t>> rows = {{1, 2}, {3, slips("batch") ? 5 : 4}};
  engine.step(next_token_batch(rows), {.rate = slips("rate") ? 0.2 : 0.1});
}

}  // namespace

int main(int count, char** words) try {
  train(count > 1 ? words[1] : "");
  std::cout << "trained\n";
  return 0;
} catch (const std::exception& error) {
  std::cout << text("{}\n", error.what());
  return 0;  // or mpirun might end the other before it has spoken
}
