# What `cmake --install` gives, and the component `wheel`, which pip puts beside the Python package.

include(CMakePackageConfigHelpers)

# One library for other programs, so that they need not find what Plait itself links.
get_property(libraries GLOBAL PROPERTY PLAIT_LIBRARIES)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(plait_shared SHARED ${objects})
target_link_libraries(plait_shared PRIVATE plait_api)
# conda's linker follows a library's run path only within its own sysroot.
target_link_options(plait_shared INTERFACE "LINKER:-rpath-link,${TORCH_INSTALL_PREFIX}/lib")
if(PLAIT_CUDA)
  target_link_options(plait_shared INTERFACE ${PLAIT_NVIDIA_LINK}
                      "LINKER:-rpath-link,${CUDAToolkit_LIBRARY_DIR}")
endif()
target_compile_features(plait_shared PUBLIC cxx_std_20)
target_include_directories(plait_shared INTERFACE $<INSTALL_INTERFACE:include>
                           $<INSTALL_INTERFACE:include/plait>)
set_target_properties(plait_shared PROPERTIES
  OUTPUT_NAME plait
  EXPORT_NAME plait
  LINKER_LANGUAGE CXX
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(programs plait)
if(TARGET plait_loopback)
  list(APPEND programs plait_loopback)
endif()

# Each looks for LibTorch in the `torch` package beside a wheel's files, and then where the build
# found it. CMake would leave out a folder within the checkout, as a virtual environment may be.
set(torch_libraries ${TORCH_INSTALL_PREFIX}/lib)
set_target_properties(plait PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib;${torch_libraries}")
set_target_properties(plait_shared PROPERTIES INSTALL_RPATH ${torch_libraries})
set_target_properties(plait plait_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

set(torch_version ${PROJECT_BINARY_DIR}/torch_version.txt)
file(CONFIGURE OUTPUT ${torch_version} CONTENT "${Torch_VERSION}\n")

# plait_install_product(BIN PYTHON [option...])
# The command goes into BIN, and what the build adds to the Python package into PYTHON.
function(plait_install_product bin python)
  cmake_path(SET package NORMALIZE ${python}/plait)
  install(TARGETS ${programs} DESTINATION ${bin} ${ARGN})
  install(FILES ${torch_version} DESTINATION ${package} ${ARGN})
  if(TARGET plait_python)
    set_target_properties(plait_python PROPERTIES
      INSTALL_RPATH "$ORIGIN/torch/lib;${torch_libraries}"
      INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS plait_python DESTINATION ${python} ${ARGN})
    install(FILES python/_plait.pyi DESTINATION ${python} ${ARGN})
  endif()
endfunction()

add_custom_target(wheel DEPENDS plait $<TARGET_NAME_IF_EXISTS:plait_python>)
plait_install_product(plait/bin . COMPONENT wheel EXCLUDE_FROM_ALL)
plait_install_product(bin share/plait/python)
install(DIRECTORY python/plait DESTINATION share/plait/python PATTERN __pycache__ EXCLUDE)

install(FILES LICENSE DESTINATION share/plait)

install(TARGETS plait_shared EXPORT plait DESTINATION lib)
install(DIRECTORY src/ DESTINATION include/plait FILES_MATCHING PATTERN *.h
        REGEX "/src/(bindings|cli|kernels/[a-z]+)$" EXCLUDE)
install(FILES src/api/plait.h DESTINATION include/plait RENAME plait.h)
if(NOT fmt_FOUND)
  install(DIRECTORY ${fmt_HEADERS}/fmt DESTINATION include/plait)
endif()

configure_file(cmake/plaitConfig.cmake.in plaitConfig.cmake @ONLY)
write_basic_package_version_file(plaitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT plait NAMESPACE plait:: FILE plaitTargets.cmake DESTINATION lib/cmake/plait)
install(FILES ${PROJECT_BINARY_DIR}/plaitConfig.cmake ${PROJECT_BINARY_DIR}/plaitConfigVersion.cmake
        DESTINATION lib/cmake/plait)
