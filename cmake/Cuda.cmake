# The CUDA configuration. A target that links `torch` can use ATen's CUDA headers, the CUDA runtime
# and c10d's NCCL process group.

if(NOT TARGET torch_cuda)
  message(FATAL_ERROR "PLAIT_CUDA is on, but the PyTorch in ${TORCH_INSTALL_PREFIX} was built "
                      "without CUDA; install a CUDA build, or configure with -DPLAIT_CUDA=OFF")
endif()

# Only the header: LibTorch links the library. pip keeps it in a package beside torch.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include REQUIRED)
target_include_directories(torch SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})

add_compile_definitions(PLAIT_WITH_CUDA)
