// The output head, its cross-entropy and all their gradients, for a chunk of tokens at a time.
//
// Logits are laid out [words, tokens]. The head is then the left factor that makes them, so it is
// read in place, and their gradient needs no transposing to make the head's. They are made and used
// a block of words at a time, while it is in cache. Between the two, a block is kept as
// exp(logit - the block's peak), which a 16-bit type holds far better than it does a logit.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

#include "base/batch.h"
#include "base/error.h"
#include "base/kernel_sizes.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

class HeadChunk {
 public:
  // `tokens` are the chunk's rows of `x`, and `losses` gets one for each.
  HeadChunk(Context& context, const Call& call, std::span<const std::int64_t> tokens,
            double* losses)
      : context_(context),
        call_(call),
        tokens_(tokens),
        losses_(losses),
        head_(as_matrix(call.inputs[1])),
        weight_(*call.inputs[3].as<float>()),
        blocks_(head_.rows, block_words),
        width_(round_up(std::ssize(tokens), token_step)),
        scratch_(context.workspace),
        x_(scratch_.matrix(width_, head_.columns, head_.dtype())),
        dx_(scratch_.matrix(width_, head_.columns)),
        logits_(scratch_.matrix(blocks_[0].size(), width_)),
        odds_(scratch_.matrix(head_.rows, width_, head_.dtype())),
        peaks_(scratch_.matrix(blocks_.size(), width_)),
        masses_(scratch_.matrix(blocks_.size(), width_)),
        gains_(scratch_.matrix(blocks_.size(), width_)),
        label_logits_(scratch_.array<float>(width_)) {}

  // A later chunk adds to the parameters' gradients.
  void run(bool later) {
    const Matrix x = as_matrix(call_.inputs[0]);
    clear_matrix(x_.some_rows({std::ssize(tokens_), width_}));
    for_tokens([&](std::int64_t token) { copy_row(x[tokens_[token]], x_[token], x.columns); });

    for (std::int64_t block = 0; block < blocks_.size(); ++block) predict(block);
    clear_matrix(gains_);
    for_tokens([&](std::int64_t token) { join_blocks(token); });
    if (call_.outputs.size() == 1) return;
    for (std::int64_t block = 0; block < blocks_.size(); ++block) propagate(block, later);

    const Matrix dx = as_matrix(call_.outputs[1]);
    for_tokens([&](std::int64_t token) { copy_row(dx_[token], dx[tokens_[token]], dx.columns); });
  }

 private:
  template <typename Work>
  void for_tokens(Work work) const {
    context_.team.for_each(std::ssize(tokens_), head_.columns, work);
  }

  // Calls `work(token, row)` for the tokens whose label is in `words`, at that row of them.
  template <typename Work>
  void for_labels(Range words, Work work) const {
    for (std::int64_t token = 0; token < std::ssize(tokens_); ++token) {
      const std::int64_t label = call_.inputs[2].as<std::int64_t>()[tokens_[token]];
      if (label >= words.begin && label < words.end) work(token, label - words.begin);
    }
  }

  [[nodiscard]] bool has_bias() const { return call_.inputs.size() > 4; }

  // Fills in one block of `odds_`, `peaks_` and `masses_`.
  void predict(std::int64_t block) {
    const Range words = blocks_[block];
    const Matrix logits = logits_.some_rows({0, words.size()});
    if (has_bias()) {
      context_.team.for_each(words.size(), width_, [&](std::int64_t row) {
        std::fill_n(logits[row].floats(), width_, element(call_.inputs[4], words.begin + row));
      });
    }
    context_.gemm.multiply(
        {.a = {head_.some_rows(words)}, .b = transpose(x_), .y = logits, .accumulate = has_bias()});
    for_labels(words, [&](std::int64_t token, std::int64_t row) {
      label_logits_[token] = logits[row].floats()[token];
    });

    context_.team.split(width_ / lane_count, words.size() * lane_count,
                        [&](Range vectors, int /*thread*/) {
                          const Range tokens{vectors.begin * lane_count, vectors.end * lane_count};
                          exponentiate(logits.some_columns(tokens), odds_.block(words, tokens),
                                       peaks_[block].floats() + tokens.begin,
                                       masses_[block].floats() + tokens.begin);
                        });
  }

  static void exponentiate(const Matrix& logits, const Matrix& odds, float* peaks, float* masses) {
    std::fill_n(peaks, logits.columns, lowest_float);
    for (std::int64_t row = 0; row < logits.rows; ++row) {
      float* x = logits[row].floats();
      for_whole_lanes(logits.columns,
                      [=](Lanes at) { at.store(peaks, hn::Max(at.load(peaks), at.load(x))); });
    }

    std::fill_n(masses, logits.columns, 0);
    for (std::int64_t row = 0; row < logits.rows; ++row) {
      float* x = logits[row].floats();
      const Elements y = odds[row];
      for_whole_lanes(logits.columns, [=](Lanes at) {
        const Vector value = exponential(at.load(x) - at.load(peaks));
        at.store(y, value);
        at.add_to(masses, value);
      });
    }
  }

  // Fills in one token's loss and `gains_`.
  void join_blocks(std::int64_t token) {
    const auto peak_of = [&](std::int64_t block) -> double {
      return peaks_[block].floats()[token];
    };

    double peak = lowest_float;
    for (std::int64_t block = 0; block < blocks_.size(); ++block) {
      peak = std::max(peak, peak_of(block));
    }
    double mass = 0;
    for (std::int64_t block = 0; block < blocks_.size(); ++block) {
      mass += masses_[block].floats()[token] * std::exp(peak_of(block) - peak);
    }

    const double lse = peak + std::log(mass);
    losses_[token] = lse - label_logits_[token];
    for (std::int64_t block = 0; block < blocks_.size(); ++block) {
      gains_[block].floats()[token] = static_cast<float>(weight_ * std::exp(peak_of(block) - lse));
    }
  }

  // Turns one block of `odds_` into the logits' gradient, and passes that on.
  void propagate(std::int64_t block, bool later) {
    const Range words = blocks_[block];
    const Matrix dlogits = odds_.some_rows(words);
    float* gains = gains_[block].floats();
    context_.team.for_each(words.size(), width_, [&](std::int64_t row) {
      const Elements y = dlogits[row];
      for_whole_lanes(width_, [=](Lanes at) { at.store(y, at.load(y) * at.load(gains)); });
    });
    for_labels(words, [&](std::int64_t token, std::int64_t row) {
      set_element(dlogits[row], token, weight_ * std::expm1(-losses_[token]));
    });

    context_.gemm.multiply({.a = transpose(dlogits),
                            .b = {head_.some_rows(words)},
                            .y = dx_,
                            .accumulate = block > 0});
    if (call_.outputs.size() < 3) return;

    const Tensor& dhead = call_.outputs[2];
    context_.gemm.multiply({.a = {dlogits},
                            .b = {x_},
                            .y = as_matrix(dhead).some_rows(words),
                            .accumulate = later || dhead.accumulate});
    if (call_.outputs.size() < 4) return;

    const Tensor& dbias = call_.outputs[3];
    context_.team.for_each(words.size(), width_, [&](std::int64_t row) {
      float& slot = dbias.as<float>()[words.begin + row];
      slot = (later || dbias.accumulate ? slot : 0) +
             sum_lanes(width_, [y = dlogits[row]](Lanes at) { return at.load(y); });
    });
  }

  Context& context_;
  const Call& call_;
  std::span<const std::int64_t> tokens_;
  double* losses_;
  Matrix head_;  // [words, embed]
  float weight_;
  Blocks blocks_;       // of words
  std::int64_t width_;  // the tokens and their padding

  Scratch scratch_;
  Matrix x_;       // [width, embed]
  Matrix dx_;      // [width, embed]
  Matrix logits_;  // [one block's words, width]
  Matrix odds_;    // [words, width]
  Matrix peaks_;   // [blocks, width]  the greatest logit
  Matrix masses_;  // [blocks, width]  the sum of the odds
  Matrix gains_;   // [blocks, width]  from odds to weighted probabilities
  float* label_logits_;
};

inline void head_loss(Context& context, const Call& call) {
  const Tensor& head = call.inputs[1];
  const auto* labels = call.inputs[2].as<std::int64_t>();
  const std::int64_t rows = call.inputs[2].count();

  Scratch scratch(context.workspace);
  auto* tokens = scratch.array<std::int64_t>(rows);
  auto* losses = scratch.array<double>(rows);
  std::int64_t count = 0;
  for (std::int64_t token = 0; token < rows; ++token) {
    if (labels[token] == no_label) {
      if (call.outputs.size() > 1) clear_row(as_matrix(call.outputs[1])[token], head.size(1));
    } else if (labels[token] >= 0 && labels[token] < head.size(0)) {
      tokens[count++] = token;
    } else {
      fail("head_loss: label {} is not among the model's {} words", labels[token], head.size(0));
    }
  }

  if (count == 0) {
    for (const Tensor& gradient : call.outputs | std::views::drop(2)) {
      if (!gradient.accumulate) clear_row(gradient, gradient.count());
    }
  } else {
    const Blocks chunks(count, chunk_tokens(head.size(0), head.dtype), token_step);
    for (std::int64_t index = 0; index < chunks.size(); ++index) {
      const Range chunk = chunks[index];
      HeadChunk(context, call, {tokens + chunk.begin, tokens + chunk.end}, losses + chunk.begin)
          .run(index > 0);
    }
  }
  deliver_sum({losses, losses + count}, call.outputs[0]);
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
