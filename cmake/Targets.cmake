# How Plait's libraries and test programs are declared.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  if(SKBUILD)
    # pip may build in a copy of the sources. With relative paths, it shares a checkout's objects.
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  endif()
endif()

# Designated initializers leave fields at their defaults on purpose.
set(PLAIT_WARNINGS -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)

# plait_library(NAME [SOURCES glob...] [PUBLIC target...] [PRIVATE target...])
# Declares plait_NAME from the current folder's sources.
function(plait_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cpp)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_library(plait_${name} STATIC ${sources})
  target_include_directories(plait_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(plait_${name} PRIVATE ${PLAIT_OPTIMIZATION} ${PLAIT_WARNINGS})
  target_link_libraries(plait_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  set_property(GLOBAL APPEND PROPERTY PLAIT_LIBRARIES plait_${name})
endfunction()

# plait_test(NAME target...)
# Declares the GoogleTest program test_NAME from the current folder's sources.
function(plait_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -O0 ${PLAIT_WARNINGS})
  target_link_libraries(test_${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
endfunction()
