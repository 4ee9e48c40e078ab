if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/data/CMakeLists.txt)
  add_subdirectory(data)
endif()

plait_test(train plait_train)
