// Attention for one query in each row, as in generation. It reads the keys and values that the
// query sees where they are, since packing them would take longer than using them.
#if defined(PLAIT_SIMD_ONE_QUERY_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_ONE_QUERY_H
#undef PLAIT_SIMD_ONE_QUERY_H
#else
#define PLAIT_SIMD_ONE_QUERY_H
#endif

#include <cmath>

#include "kernels/cpu/simd/attention_scores.h"
#include "kernels/cpu/simd/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

class OneQueryAttender {
 public:
  OneQueryAttender(const AttentionPlan& plan, Scratch& scratch, const Call& call)
      : plan_(plan),
        call_(call),
        depth_(plan.q.size(3)),
        query_(scratch.array<float>(depth_)),
        sums_(scratch.array<float>(depth_)),
        scores_(scratch.array<float>(plan.k.size(1))) {}

  void run(Head head) const {
    const Matrix k = matrix_of(plan_.k, plan_.kv_head(head));
    const Matrix v = matrix_of(plan_.v, plan_.kv_head(head));
    const Range keys = plan_.visible(head, 0);

    copy_row(matrix_of(plan_.q, head)[0], query_, depth_, plan_.scale);
    for (std::int64_t key = keys.begin; key < keys.end; ++key) {
      scores_[key] = sum_lanes(depth_, [&](Lanes at) { return at.load(query_) * at.load(k[key]); });
    }
    if (plan_.buckets() > 0) plan_.add_bias(head, 0, scores_);

    float* const odds = scores_ + keys.begin;
    const float peak = row_peak(odds, keys.size());
    const float mass = sum_lanes(keys.size(), [=](Lanes at) {
      const Vector value = exponential(at.load(odds) - splat(peak));
      at.store(odds, value);
      return value;
    });

    clear_row(sums_, depth_);
    for (std::int64_t key = keys.begin; key < keys.end; ++key) {
      for_lanes(depth_, [&](Lanes at) { at.add_to(sums_, splat(scores_[key]) * at.load(v[key])); });
    }
    copy_row(sums_, matrix_of(call_.outputs[0], head)[0], depth_, mass > 0 ? 1 / mass : 0);
    call_.outputs[1].as<float>()[plan_.lse_index(head, 0)] = peak + std::log(mass);
  }

 private:
  const AttentionPlan& plan_;
  const Call& call_;
  std::int64_t depth_;
  float* query_;
  float* sums_;
  float* scores_;  // by key
};

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
