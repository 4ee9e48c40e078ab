plait_library(base PUBLIC fmt::fmt)

# At -O2 the loops that convert are not vectorized.
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS -O3)
