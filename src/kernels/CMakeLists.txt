# LibTorch is private, so that its headers and flags reach no other folder. In cuda/ only the device,
# its graphs and the launcher need CUDA. The rest is always built, and so tested without a GPU.
plait_library(kernels SOURCES *.cpp aten/*.cpp cuda/attention.cpp cuda/flash_plan.cpp
                              cuda/head_loss.cpp cuda/own_*.cpp cuda/replayer.cpp cuda/runner.cpp
                              cuda/samples.cpp cuda/trials.cpp
              PUBLIC plait_base PRIVATE torch)

if(PLAIT_CUDA)
  target_sources(plait_kernels PRIVATE cuda/device.cpp cuda/graphs.cpp)
  plait_add_gpu_code(plait_kernels cuda/launch.cu)
endif()

if(PLAIT_TUNED_CPU)
  add_subdirectory(cpu)
  target_link_libraries(plait_kernels PRIVATE plait_kernels_cpu)
  target_compile_definitions(plait_kernels PRIVATE PLAIT_WITH_TUNED_CPU)
endif()
