plait_library(kernels_cpu PUBLIC plait_base PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)

# GCC then moves the tests of an array's type out of the loops, which halves the time of some.
set_property(SOURCE simd.cpp PROPERTY COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-funswitch-loops;--param=max-unswitch-insns=400>")
