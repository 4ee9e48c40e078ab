// Defines a decoder that Plait has no file for, and teaches it to continue arithmetic sequences.
// As in PaLM, attention and the MLP read the same norm side by side.
//
//   parallel_blocks OUT [TP [PP]]              ranks as threads
//   mpirun -n 2 parallel_blocks OUT [TP [PP]]  a process for each
#include <plait/plait.h>

#include <cmath>
#include <iostream>
#include <random>

using namespace plait;

namespace {

// The names of dimensions are all that a model says about how it may be split.
const Dim vocab{role::vocab, 31};
const Dim heads{role::heads, 4};
const Dim mlp{role::mlp, 96};
const Dim embed{"embed", 48};
const Dim head_dim{"head_dim", 12};

constexpr int layers = 2;
constexpr double eps = 1e-6;

constexpr int steps = 120;
constexpr double peak_rate = 1e-2;
constexpr int rows = 16;
constexpr int length = 12;

Value turned(const Scope& s, Value x) {
  Rotary rotary;
  for (int pair = 0; pair < head_dim.size; pair += 2) {
    rotary.frequencies.push_back(std::pow(100.0, -pair / static_cast<double>(head_dim.size)));
  }
  return rope(x, input(s, "positions"), rotary);
}

Value self_attention(const Scope& s, Value x) {
  const Values qkv = unstack(linear(s / "qkv", x, {{"qkv", 3}, heads, head_dim}, Bias::no), 2);
  x = attention(s, turned(s, qkv[0]), turned(s, qkv[1]), qkv[2], spans(s, "spans"),
                {.scale = score_scale(head_dim)});
  return linear(s / "out", x, {embed}, Bias::no);
}

Value feed_forward(const Scope& s, Value x) {
  const Value gates = linear(s / "gate", x, {mlp}, Bias::no);
  x = gate(gates, linear(s / "up", x, {mlp}, Bias::no), Activation::silu);
  return linear(s / "down", x, {embed}, Bias::no);
}

Value block(const Scope& s, Value x) {
  const Value normed = rms_norm(s / "norm", x, eps);
  x = x + self_attention(s / "attention", normed);
  return x + feed_forward(s / "mlp", normed);
}

Value decoder(const Scope& root) {
  const Words words(root / "words", vocab, embed, {});
  Value x = words.embed(input(root, "tokens"));
  for (int layer = 0; layer < layers; ++layer) {
    root.builder().next_block();  // a pipeline may cut here
    x = block(root / "layers" / layer, x);
  }
  root.builder().next_block();
  return words.loss(root, rms_norm(root / "norm", x, eps));
}

// Each row counts from somewhere, in steps of 1, 2 or 3.
MicroBatch draw_batch(std::mt19937& random) {
  std::vector<std::vector<std::int32_t>> batch(rows);
  for (std::vector<std::int32_t>& row : batch) {
    const auto start = random() % vocab.size;
    const auto stride = 1 + (random() % 3);
    for (int place = 0; place < length; ++place) {
      row.push_back(static_cast<std::int32_t>((start + (place * stride)) % vocab.size));
    }
  }
  return next_token_batch(batch);
}

}  // namespace

int main(int count, char** words) try {
  if (count < 2) refuse("usage: parallel_blocks OUT [TP [PP]]");
  Job job{.batch = rows, .seq = length, .threads = 1};
  if (count > 2) job.tp = std::stoi(words[2]);
  if (count > 3) job.pp = std::stoi(words[3]);

  Engine engine(define_model(decoder), job);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): all ranks draw the same rows.
  while (engine.steps() < steps) {
    const double rate = peak_rate * static_cast<double>(steps - engine.steps()) / steps;
    const Step step = engine.step(draw_batch(random), {.rate = rate});
    if (engine.leads() && engine.steps() % 20 == 0) {
      std::cout << text("step {} loss {:.6f}\n", engine.steps(), step.loss);
    }
  }
  engine.save_weights(words[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
