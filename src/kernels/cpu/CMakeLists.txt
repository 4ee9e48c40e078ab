plait_library(kernels_cpu PUBLIC plait_base PRIVATE hwy::hwy OpenMP::OpenMP_CXX)

if(dnnl_FOUND)
  target_link_libraries(plait_kernels_cpu PRIVATE DNNL::dnnl)
  target_compile_definitions(plait_kernels_cpu PRIVATE PLAIT_WITH_ONEDNN)
else()
  set_source_files_properties(onednn.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

# GCC then moves the tests of an array's type out of the loops, which halves the time of some.
set_property(SOURCE simd.cpp PROPERTY COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-funswitch-loops;--param=max-unswitch-insns=400>")
