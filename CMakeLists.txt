cmake_minimum_required(VERSION 3.22)
project(plait VERSION 0.1.0 LANGUAGES CXX)

option(PLAIT_TESTS "Build the tests" ON)
set(PLAIT_OPTIMIZATION -O2 CACHE STRING "How much the compiler optimizes the engine")

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

# A folder uses only the folders before it.
set(PLAIT_FOLDERS base graph models compile plan io report kernels comm runtime train api bindings cli)
foreach(folder IN LISTS PLAIT_FOLDERS)
  add_subdirectory(src/${folder})
endforeach()

include(cmake/Install.cmake)
add_subdirectory(bench EXCLUDE_FROM_ALL)

if(PLAIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_test(NAME layers
           COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR}/src
                   "-DFOLDERS=${PLAIT_FOLDERS}" -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake)
endif()
