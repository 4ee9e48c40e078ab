plait_library(runtime PUBLIC plait_compile plait_io plait_kernels plait_comm)

# Fused multiply-adds would make starting weights depend on the CPU that a build is for.
set_property(SOURCE initialize.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=off)

if(URING_LIBRARY AND URING_INCLUDE_DIR)
  target_include_directories(plait_runtime SYSTEM PRIVATE ${URING_INCLUDE_DIR})
  target_link_libraries(plait_runtime PRIVATE ${URING_LIBRARY})
  target_compile_definitions(plait_runtime PUBLIC PLAIT_WITH_URING)
endif()
