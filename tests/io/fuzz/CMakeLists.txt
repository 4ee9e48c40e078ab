# libFuzzer needs Clang, whichever compiler builds the rest, and these commands need fmt as a library.
find_program(FUZZ_COMPILER NAMES clang++-22 clang++)
if(NOT FUZZ_COMPILER OR NOT fmt_FOUND)
  return()
endif()

# This target is only for the linter, which needs a compile command.
add_library(fuzz_entry OBJECT EXCLUDE_FROM_ALL readers.cpp)
target_link_libraries(fuzz_entry PRIVATE plait_io)

set(sources base/dtype base/error io/checkpoint io/checksum io/file io/inherit io/manifest
  io/python_json io/safetensors io/tensor_set io/token_file)
list(TRANSFORM sources REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1.cpp")
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
get_target_property(includes fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)

set(objects)
foreach(source IN LISTS sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/readers.cpp)
  cmake_path(GET source STEM name)
  list(APPEND objects ${name}.o)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${source} DEPFILE ${name}.d
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${FUZZ_COMPILER} -std=c++20 -gline-tables-only
            ${sanitizers} -D_GLIBCXX_ASSERTIONS -I${PROJECT_SOURCE_DIR}/src -isystem ${includes}
            -MD -MF ${name}.d -c ${source} -o ${name}.o)
endforeach()

set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fuzz_readers)
add_custom_command(OUTPUT ${program} DEPENDS ${objects}
  COMMAND ${FUZZ_COMPILER} ${sanitizers} ${objects} $<TARGET_FILE:fmt::fmt>
          -Wl,-rpath,$<TARGET_FILE_DIR:fmt::fmt> -o ${program})
add_custom_target(fuzzers ALL DEPENDS ${program})
