plait_test(models plait_models)

add_executable(list_layers tools/list_layers.cpp)
target_compile_options(list_layers PRIVATE ${PLAIT_WARNINGS})
target_link_libraries(list_layers PRIVATE plait_models)
