# LibTorch is private, so that its headers and flags reach no other folder.
plait_library(kernels SOURCES *.cpp aten/*.cpp PUBLIC plait_base PRIVATE torch)

if(dnnl_FOUND AND hwy_FOUND AND OpenMP_CXX_FOUND
   AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cpu/CMakeLists.txt)
  add_subdirectory(cpu)
  target_link_libraries(plait_kernels PRIVATE plait_kernels_cpu)
  target_compile_definitions(plait_kernels PRIVATE PLAIT_WITH_TUNED_CPU)
endif()
