plait_test(io plait_io)
target_compile_definitions(test_io PRIVATE PLAIT_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# Sends these system calls through faults.cpp.
target_link_options(test_io PRIVATE
  LINKER:--wrap=pread,--wrap=pwrite,--wrap=fsync,--wrap=close,--wrap=rename,--wrap=syscall)

add_subdirectory(fuzz)
