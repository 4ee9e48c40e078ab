#include "kernels/cpu/team.h"

#include <omp.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace plait::cpu {
namespace {

constexpr std::int64_t least_shared_elements = 16384;

// An x86 core takes a hundred times longer over a subnormal number. They are common in softmax
// and in Adam's moments, and too small to matter, so a thread treats them as zero while it works.
#ifdef __x86_64__
class FlushSubnormals {
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
};
#else
struct FlushSubnormals {};
#endif

}  // namespace

void Team::split(std::int64_t count, std::int64_t cost,
                 const std::function<void(Range, int)>& work) const {
  const auto work_on = [&](int thread, int threads) {
    [[maybe_unused]] const FlushSubnormals flush;
    work(even_part({.begin = 0, .end = count}, thread, threads), thread);
  };

  if (threads_ == 1 || count == 1 || count * cost < least_shared_elements) {
    work_on(0, 1);
    return;
  }

#pragma omp parallel num_threads(threads_)
  work_on(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace plait::cpu
