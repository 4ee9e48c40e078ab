plait_library(comm PUBLIC plait_base plait_kernels Threads::Threads PRIVATE torch)

# At -O2 the loop that sums is not vectorized.
set_source_files_properties(sum.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(MPI_CXX_FOUND)
  # Another MPI's mpirun would start ranks that do not know of each other.
  cmake_path(GET MPI_CXX_COMPILER PARENT_PATH mpi_programs)
  find_program(PLAIT_MPIRUN mpirun HINTS ${mpi_programs} REQUIRED)

  add_library(plait_loopback MODULE mpi/loopback.cpp)
  target_compile_options(plait_loopback PRIVATE -O2 ${PLAIT_WARNINGS})
  set_target_properties(plait_loopback PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(plait_comm plait_loopback)

  target_sources(plait_comm PRIVATE mpi/transport.cpp)
  target_link_libraries(plait_comm PRIVATE MPI::MPI_CXX)
  target_compile_definitions(plait_comm PUBLIC PLAIT_WITH_MPI PLAIT_MPIRUN="${PLAIT_MPIRUN}"
                             PRIVATE OMPI_SKIP_MPICXX)
endif()

if(PLAIT_CUDA)
  target_sources(plait_comm PRIVATE nccl/transport.cpp)
endif()
