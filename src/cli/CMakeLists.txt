file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(plait ${sources})
target_compile_definitions(plait PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
target_compile_options(plait PRIVATE -O1 ${PLAIT_WARNINGS})
target_link_libraries(plait PRIVATE plait_train CLI11::CLI11 ${CMAKE_DL_LIBS})
set_property(SOURCE build_facts.cpp PROPERTY COMPILE_DEFINITIONS
  PLAIT_TORCH_VERSION="${Torch_VERSION}")
