# Everything that builds, tests and runs Plait on NVIDIA GPUs. `./run` installs it.
name: plait-cuda
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.10.0=cuda129_mkl*
  # Toolchain
  - gxx_linux-64=14
  - cmake
  - ninja
  - ccache
  # What LibTorch's CUDA headers and package files need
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
  - nccl=2.29  # as in this PyTorch's build, because c10d's classes embed NCCL's structs
  # Engine
  - openmpi
  - onednn
  - libhwy
  - cli11
  - nlohmann_json
  - tomlplusplus
  - fmt
  - liburing
  # Hugging Face glue
  - transformers
  - jinja2
  - pillow
  - pyarrow-core
  - libparquet
  - libarrow-dataset  # for the optional datasets library
  # Tests
  - gtest
  - pytest
  - peft
