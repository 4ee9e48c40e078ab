plait_test(api plait_api)

# The example is built against an installed Plait. This target gives the linter a command for it.
file(CONFIGURE OUTPUT include/plait/plait.h CONTENT "#include <api/plait.h>\n")
add_library(cpp_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/parallel_blocks.cpp)
target_include_directories(cpp_example PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(cpp_example PRIVATE plait_api)

add_executable(engine_probe probe/probe.cpp)
target_compile_options(engine_probe PRIVATE ${PLAIT_WARNINGS})
target_link_libraries(engine_probe PRIVATE plait_api)
