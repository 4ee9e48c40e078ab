# Decides PLAIT_TUNED_CPU. Those kernels need OpenMP and Highway, whose headers are enough on x86-64
# and are fetched like the small libraries'. oneDNN only adds products in 16 bits.

find_package(OpenMP)
find_package(dnnl CONFIG QUIET)
find_package(hwy 1.3 CONFIG QUIET)

if(OpenMP_CXX_FOUND AND NOT hwy_FOUND AND NOT CMAKE_DISABLE_FIND_PACKAGE_hwy
   AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(highway ${PLAIT_FETCHED}/highway)
  if(NOT EXISTS ${highway}/include/hwy)
    plait_fetch_headers(${highway} libhwy)
  endif()
  if(EXISTS ${highway}/include/hwy)
    add_library(hwy::hwy INTERFACE IMPORTED)
    # An older Highway may lie beside another library's headers.
    include_directories(SYSTEM BEFORE ${highway}/include)
    target_compile_definitions(hwy::hwy INTERFACE HWY_HEADER_ONLY)
  endif()
endif()

# pip's PyTorch brings GCC's OpenMP library, and CMake would warn that this hides the system's.
if(OpenMP_CXX_FOUND AND CMAKE_CXX_COMPILER_ID STREQUAL GNU
   AND EXISTS ${TORCH_INSTALL_PREFIX}/__init__.py)
  set_target_properties(OpenMP::OpenMP_CXX PROPERTIES INTERFACE_LINK_LIBRARIES gomp)
endif()

if(OpenMP_CXX_FOUND AND TARGET hwy::hwy)
  set(PLAIT_TUNED_CPU ON)
elseif(NOT CMAKE_DISABLE_FIND_PACKAGE_hwy)
  message(WARNING "Plait's tuned CPU kernels need OpenMP, and Highway 1.3 or later, installed or "
                  "fetched. Without them ATen's kernels run, which are slower. To choose those, "
                  "configure with -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON")
endif()
