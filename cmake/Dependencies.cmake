# Everything that Plait links. oneDNN, Highway, MPI and liburing are optional, and docs/install.md
# says what each adds.

find_package(Threads REQUIRED)
find_package(Python COMPONENTS Interpreter)
include(${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake)
# Only now, since LibTorch's CUDA package looks for Python too, and forgets the other components.
find_package(Python COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
include(${CMAKE_CURRENT_LIST_DIR}/SmallLibraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/TunedCpu.cmake)

find_package(MPI COMPONENTS CXX)

# liburing ships no CMake package.
find_library(URING_LIBRARY uring)
find_path(URING_INCLUDE_DIR liburing.h)

if(PLAIT_CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
endif()
