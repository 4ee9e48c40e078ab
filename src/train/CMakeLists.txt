if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/data/CMakeLists.txt)
  add_subdirectory(data)
endif()

plait_library(train
  PUBLIC plait_base
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)

foreach(folder models compile io data kernels comm runtime)
  if(TARGET plait_${folder})
    target_link_libraries(plait_train PUBLIC plait_${folder})
  endif()
endforeach()
