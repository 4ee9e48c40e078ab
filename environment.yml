# Everything that builds, tests and runs Plait on a CPU. `./run` installs it.
name: plait
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  # Toolchain
  - gxx_linux-64=14
  - cmake
  - ninja
  - ccache
  - pip
  - scikit-build-core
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
  # Tests and linters
  - gtest
  - pytest
  - peft
  - clang-tools=22
  - clang-22  # clang-tidy needs the built-in headers of its own version
  - ruff
  - mypy
