# The CUDA configuration. A target that links `torch` can use ATen's CUDA headers, the CUDA runtime
# and c10d's NCCL process group.

if(NOT TARGET torch_cuda)
  message(FATAL_ERROR "PLAIT_CUDA is on, but the PyTorch in ${TORCH_INSTALL_PREFIX} was built "
                      "without CUDA; install a CUDA build, or configure with -DPLAIT_CUDA=OFF")
endif()

# Only the header: LibTorch links the library. pip keeps it in a package beside torch.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include REQUIRED)
target_include_directories(torch SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})

# The loader gives pip's LibTorch the NVIDIA libraries beside it. The linker must check it against
# the same ones, since a toolkit may hold an older NCCL or cuDNN.
file(GLOB pip_nvidia_folders ${TORCH_INSTALL_PREFIX}/../nvidia/*/lib)
list(TRANSFORM pip_nvidia_folders PREPEND "LINKER:-rpath-link," OUTPUT_VARIABLE PLAIT_NVIDIA_LINK)
add_link_options(${PLAIT_NVIDIA_LINK})

add_compile_definitions(PLAIT_WITH_CUDA)

# plait_add_gpu_code(TARGET FILE)
# Compiles FILE into TARGET, apart from the flags of LibTorch's headers and of the host's compiler.
function(plait_add_gpu_code target file)
  add_library(${target}_gpu OBJECT ${file})
  target_include_directories(${target}_gpu PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_features(${target}_gpu PRIVATE cuda_std_20)
  target_compile_options(${target}_gpu PRIVATE ${PLAIT_OPTIMIZATION} --expt-relaxed-constexpr
                         --Werror=cross-execution-space-call -Xcompiler=-Wall,-Wextra)

  # Some packages of LibTorch choose architectures. Otherwise newer cards compile Hopper's PTX.
  set(architectures 75-real 80-real 90)
  if(CMAKE_CUDA_FLAGS MATCHES gencode)
    set(architectures OFF)
  endif()
  set_target_properties(${target}_gpu PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_gpu>)
endfunction()
