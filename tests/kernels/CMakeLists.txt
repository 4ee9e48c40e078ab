plait_test(kernels plait_kernels torch)

if(NOT TARGET plait_kernels_cpu)
  set_source_files_properties(tuned_cpu_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
