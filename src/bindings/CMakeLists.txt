if(NOT Python_Development.Module_FOUND)
  message(STATUS "Python's headers are missing, so plait.parallelize is left out")
  return()
endif()

# pybind11 comes with PyTorch's headers. Only that version can read PyTorch's own objects.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
Python_add_library(plait_python MODULE WITH_SOABI ${sources})
target_compile_options(plait_python PRIVATE -O0 -fvisibility=hidden ${PLAIT_WARNINGS})
target_link_libraries(plait_python PRIVATE plait_api torch)
set_target_properties(plait_python PROPERTIES
  OUTPUT_NAME _plait
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)
