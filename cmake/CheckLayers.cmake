# cmake -DSOURCE_DIR=src "-DFOLDERS=base;graph;..." -P CheckLayers.cmake
# Fails if a folder includes a later one, or if one before kernels/ includes LibTorch, MPI or CUDA.
# The targets cannot enforce this, since all of them have src/ and the environment on their paths.

cmake_minimum_required(VERSION 3.22)

set(device_headers "[<\"](ATen/|c10/|torch/|mpi\\.h|cuda|cublas|nccl)")
set(allowed "")

foreach(folder IN LISTS FOLDERS)
  list(APPEND allowed ${folder})
  file(GLOB_RECURSE files ${SOURCE_DIR}/${folder}/*.h ${SOURCE_DIR}/${folder}/*.cpp)
  foreach(file IN LISTS files)
    file(STRINGS ${file} includes REGEX "^ *# *include")
    foreach(line IN LISTS includes)
      if(line MATCHES "[<\"](\\.\\./)*([a-z_]+)/")
        if(CMAKE_MATCH_2 IN_LIST FOLDERS AND NOT CMAKE_MATCH_2 IN_LIST allowed)
          message(SEND_ERROR "${file}: ${line}: ${folder}/ may use only the folders before it")
        endif()
      endif()
      if(line MATCHES "${device_headers}" AND NOT kernels IN_LIST allowed)
        message(SEND_ERROR "${file}: ${line}: ${folder}/ may not use LibTorch, MPI or CUDA")
      endif()
    endforeach()
  endforeach()
endforeach()
