# Everything that builds, tests and runs Plait on NVIDIA GPUs. `./run` installs it.
name: plait-cuda
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.10.0=cuda129_mkl*
  - gxx_linux-64=14
  - cmake
  - ninja
  - ccache
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcufft-dev
  - libcurand-dev
  - libcusolver-dev
  - libcusparse-dev
  - nccl
  - openmpi
  - onednn
  - libhwy
  - cli11
  - nlohmann_json
  - tomlplusplus
  - fmt
  - transformers
  - gtest
  - rapidcheck
  - pytest
