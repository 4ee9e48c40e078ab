# What `./run bench` runs besides `plait`.
add_custom_target(bench)

if(dnnl_FOUND)
  add_executable(onednn_matmul onednn_matmul.cpp)
  target_compile_options(onednn_matmul PRIVATE ${PLAIT_WARNINGS})
  target_link_libraries(onednn_matmul PRIVATE DNNL::dnnl)
  add_dependencies(bench onednn_matmul)
endif()
