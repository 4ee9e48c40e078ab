plait_library(comm PUBLIC plait_base plait_kernels Threads::Threads)

# At -O2 the loop that sums is not vectorized.
set_source_files_properties(sum.cpp PROPERTIES COMPILE_OPTIONS -O3)
