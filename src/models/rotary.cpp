#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "base/error.h"
#include "models/settings.h"

namespace plait {
namespace {

constexpr double turn = 2 * std::numbers::pi;
constexpr std::int64_t largest_head = 1 << 16;

// Rounded to fp32 at each step, as transformers' are: far along a row, the last bit moves an angle.
Rotary unscaled(double theta, std::int64_t head_dim) {
  Rotary rotary;
  for (std::int64_t i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    rotary.frequencies.push_back(1 / static_cast<float>(std::pow(theta, exponent)));
  }
  return rotary;
}

double required(const Config& setting) {
  if (!setting.given()) setting.reject("this kind of RoPE scaling needs it");
  return setting.positive(0);
}

// Goes from `frequency` at a share of 0 or less to `frequency / factor` at 1 or more.
double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

Rotary linear_scaling(Rotary rotary, const Config& rope) {
  const double factor = required(rope["factor"]);
  for (double& frequency : rotary.frequencies) frequency /= factor;
  return rotary;
}

// Slows the pairs that make few turns within the original context.
Rotary llama3_scaling(Rotary rotary, const Config& rope, double context) {
  const double factor = required(rope["factor"]);
  const double few = required(rope["low_freq_factor"]);
  const double many = required(rope["high_freq_factor"]);
  if (many < few) rope["high_freq_factor"].reject("it must be at least \"low_freq_factor\"");

  for (double& frequency : rotary.frequencies) {
    const double turns = context * frequency / turn;
    frequency = slowed(frequency, factor, turns < many ? (many - turns) / (many - few) : 0);
  }
  return rotary;
}

double yarn_temperature(const Config& rope, double factor) {
  const auto growth = [&](double weight) {
    return factor <= 1 ? 1 : 1 + (0.1 * weight * std::log(factor));
  };
  const double above = rope["mscale"].positive(0);
  const double below = rope["mscale_all_dim"].positive(0);
  return rope["attention_factor"].positive(above > 0 && below > 0 ? growth(above) / growth(below)
                                                                  : growth(1));
}

// YaRN (Peng et al., 2023) does the same along a ramp over the pairs, and sharpens the softmax.
Rotary yarn_scaling(Rotary rotary, const Config& rope, double theta, double context,
                    double positions) {
  const double factor = rope["factor"].positive(positions / context);
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(context / (turns * turn)) / std::log(theta);
  };

  double first = pair_that_turns(rope["beta_fast"].positive(32));
  double last = pair_that_turns(rope["beta_slow"].positive(1));
  if (rope["truncate"].flag(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, (2 * pairs) - 1);
  const double width = first == last ? 0.001 : last - first;

  double pair = 0;
  for (double& frequency : rotary.frequencies) {
    frequency = slowed(frequency, factor, (pair++ - first) / width);
  }
  rotary.scale = yarn_temperature(rope, factor);
  return rotary;
}

void refuse_variants(const Config& config, const Config& rope) {
  require_flag(config["rope_interleaved"], false, "RoPE on neighbouring pairs");
  for (const Config& share : {config["partial_rotary_factor"], rope["partial_rotary_factor"]}) {
    if (share.positive(1) != 1) share.reject("Plait rotates whole heads; use a model that has 1");
  }
  for (const Config& separate : {rope["full_attention"], rope["sliding_attention"]}) {
    if (separate.given()) separate.reject("Plait needs one set of RoPE parameters for all layers");
  }
}

}  // namespace

Rotary read_rotary(const Config& config, std::int64_t head_dim, std::int64_t positions) {
  if (head_dim % 2 != 0 || head_dim > largest_head) {
    refuse("config.json gives heads of size {}, but RoPE needs an even size of at most {}",
           head_dim, largest_head);
  }
  const Config rope =
      config[config["rope_scaling"].keys().empty() ? "rope_parameters" : "rope_scaling"];
  refuse_variants(config, rope);

  const Config base = (rope["rope_theta"].given() ? rope : config)["rope_theta"];
  const double theta = base.positive(10000);
  if (theta <= 1) base.reject("it must be above 1");

  constexpr const char* original = "original_max_position_embeddings";
  const auto context = static_cast<double>(config[original].size(rope[original].size(positions)));

  const Config setting = rope.first_of({"rope_type", "type"});
  const std::string kind = setting.word("default");
  Rotary rotary = unscaled(theta, head_dim);
  if (kind == "default") return rotary;
  if (kind == "dynamic") return rotary;  // which scales only beyond `positions`, where no row goes
  if (kind == "linear") return linear_scaling(rotary, rope);
  if (kind == "llama3") return llama3_scaling(rotary, rope, context);
  if (kind == "yarn") {
    return yarn_scaling(rotary, rope, theta, context, static_cast<double>(positions));
  }
  setting.reject("Plait has only these kinds of RoPE: default dynamic linear llama3 yarn");
}

}  // namespace plait
