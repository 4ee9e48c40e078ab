# Finds LibTorch, on CMake's own paths or else in Python's `torch` package, as the target `torch`.
# It also decides PLAIT_CUDA for a wheel, and sets Torch_VERSION and TORCH_INSTALL_PREFIX.

# pip hides the installed packages from a build through PYTHONPATH, which -E ignores. The wheel is
# for the PyTorch that is installed, so that one comes first.
function(plait_python_torch result)
  set(script "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])")
  foreach(flag -E -B)
    execute_process(COMMAND ${Python_EXECUTABLE} ${flag} -c "${script}" OUTPUT_VARIABLE folder
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(folder)
      break()
    endif()
  endforeach()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

if(Python_Interpreter_FOUND)
  plait_python_torch(python_torch)
endif()
if(SKBUILD AND EXISTS "${python_torch}/share/cmake/Torch")
  file(REAL_PATH "${python_torch}/share/cmake/Torch" Torch_DIR)
endif()
find_path(Torch_DIR TorchConfig.cmake PATHS "${python_torch}"
          PATH_SUFFIXES share/cmake/Torch ../share/cmake/Torch Torch)
if(NOT Torch_DIR)
  message(FATAL_ERROR "Plait builds against PyTorch 2.10 or later, and finds none; run `pip "
                      "install torch` first, or add a LibTorch folder to CMAKE_PREFIX_PATH")
endif()
get_filename_component(TORCH_INSTALL_PREFIX ${Torch_DIR}/../../.. ABSOLUTE)

# pip's libtorch.so exports copies of std::filesystem's functions, and its `remove_all` crashes. The
# C++ runtime is named first, so that the loader finds the real ones.
add_link_options(LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)

set(torch_has_cuda OFF)
if(EXISTS ${TORCH_INSTALL_PREFIX}/lib/libtorch_cuda.so)
  set(torch_has_cuda ON)
endif()

# As `./run` does, a wheel takes NVIDIA's driver, or WSL's, for the sign of a GPU.
set(has_gpu OFF)
if(EXISTS /dev/nvidiactl OR EXISTS /usr/lib/wsl/lib/libcuda.so.1)
  set(has_gpu ON)
endif()

set(cuda_default OFF)
if(SKBUILD AND torch_has_cuda AND has_gpu)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    set(cuda_default ON)
  endif()
endif()
option(PLAIT_CUDA "Build the CUDA back end and the NCCL transport" ${cuda_default})

# With no GPU to look at, LibTorch's package would name architectures that CUDA 13 refuses.
if(NOT has_gpu AND NOT DEFINED TORCH_CUDA_ARCH_LIST AND NOT DEFINED ENV{TORCH_CUDA_ARCH_LIST})
  set(TORCH_CUDA_ARCH_LIST 7.5 8.0 9.0+PTX)
endif()

if(PLAIT_CUDA OR NOT torch_has_cuda)
  find_package(Torch 2.10 REQUIRED)
  return()
endif()

# pip's usual PyTorch has CUDA, and its CMake package then demands the toolkit. The CPU's part of it
# needs none.
message(STATUS "Using only the CPU's part of the PyTorch in ${TORCH_INSTALL_PREFIX}")
include(${Torch_DIR}/TorchConfigVersion.cmake)
set(Torch_VERSION ${PACKAGE_VERSION})
if(Torch_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "Plait needs PyTorch 2.10 or later, and ${TORCH_INSTALL_PREFIX} has "
                      "${Torch_VERSION}; upgrade it")
endif()

add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE ${TORCH_INSTALL_PREFIX}/include
                           ${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include)
target_link_libraries(torch INTERFACE ${TORCH_INSTALL_PREFIX}/lib/libtorch_cpu.so
                      ${TORCH_INSTALL_PREFIX}/lib/libc10.so)
