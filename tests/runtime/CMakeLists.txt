plait_test(runtime plait_runtime plait_models torch)

add_executable(step_graph tools/step_graph.cpp)
target_compile_options(step_graph PRIVATE ${PLAIT_WARNINGS})
target_include_directories(step_graph PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(step_graph PRIVATE plait_runtime plait_models nlohmann_json::nlohmann_json)
