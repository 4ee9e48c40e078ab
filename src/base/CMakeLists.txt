plait_library(base PUBLIC fmt::fmt)

# At -O2 the loops that convert are not vectorized.
set_source_files_properties(dtype.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(PLAIT_TUNED_CPU)
  set_source_files_properties(build.cpp PROPERTIES COMPILE_DEFINITIONS PLAIT_WITH_TUNED_CPU)
endif()
