plait_test(kernels plait_kernels torch)

if(PLAIT_TUNED_CPU)
  target_link_libraries(test_kernels PRIVATE hwy::hwy)
else()
  set_source_files_properties(tuned_cpu_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
