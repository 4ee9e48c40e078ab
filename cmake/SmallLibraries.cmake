# fmt, nlohmann_json, CLI11 and toml++. Each can work as headers alone, so those that are not
# installed are fetched from conda-forge into the build folder.

option(PLAIT_FETCH "Fetch the headers of small libraries that are not installed" ON)
set(PLAIT_FETCHED ${PROJECT_BINARY_DIR}/fetched)

# Fills FOLDER/include with the headers of these packages of conda-forge, if it may and can.
function(plait_fetch_headers folder)
  if(PLAIT_FETCH AND Python_Interpreter_FOUND)
    list(JOIN ARGN ", " packages)
    message(STATUS "Fetching the headers of ${packages}")
    execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/fetch_headers.py
                            ${folder} ${ARGN})
  endif()
endfunction()

function(plait_small_library package version header)
  find_package(${package} ${version} QUIET)
  set(${package}_FOUND ${${package}_FOUND} PARENT_SCOPE)
  if(${package}_FOUND)
    return()
  endif()

  # pip's PyTorch has fmt's headers, and no other version can share a source file with them. They
  # are copied, since its own oneDNN's lie beside them.
  set(folder ${PLAIT_FETCHED}/include)
  if(package STREQUAL fmt AND EXISTS ${TORCH_INSTALL_PREFIX}/include/${header})
    set(folder ${PLAIT_FETCHED}/torch)
    file(COPY ${TORCH_INSTALL_PREFIX}/include/fmt DESTINATION ${folder})
  elseif(NOT EXISTS ${folder}/${header})
    plait_fetch_headers(${PLAIT_FETCHED} fmt nlohmann_json cli11 tomlplusplus)
  endif()
  if(NOT EXISTS ${folder}/${header})
    message(FATAL_ERROR "Plait needs ${package}, which is not installed and was not fetched; "
                        "install it, and add its prefix to CMAKE_PREFIX_PATH")
  endif()
  add_library(${package}::${package} INTERFACE IMPORTED)
  target_include_directories(${package}::${package} INTERFACE ${folder})
  set(${package}_HEADERS ${folder} PARENT_SCOPE)
endfunction()

plait_small_library(fmt 11 fmt/base.h)
plait_small_library(nlohmann_json 3.11 nlohmann/json.hpp)
plait_small_library(CLI11 2.4 CLI/CLI.hpp)
plait_small_library(tomlplusplus 3.3 toml++/toml.h)

if(NOT fmt_FOUND)
  target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
endif()
