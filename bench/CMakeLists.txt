# What `./run bench` runs besides `plait`.
add_custom_target(bench)

if(dnnl_FOUND)
  add_executable(onednn_matmul onednn_matmul.cpp)
  target_compile_options(onednn_matmul PRIVATE ${PLAIT_WARNINGS})
  target_link_libraries(onednn_matmul PRIVATE DNNL::dnnl)
  add_dependencies(bench onednn_matmul)
endif()

# The helper of predict_runs.py, which its tests need too.
add_executable(simulate_runs simulate_runs.cpp)
target_compile_options(simulate_runs PRIVATE ${PLAIT_OPTIMIZATION} ${PLAIT_WARNINGS})
target_link_libraries(simulate_runs PRIVATE plait_plan nlohmann_json::nlohmann_json)
set_target_properties(simulate_runs PROPERTIES EXCLUDE_FROM_ALL FALSE)
