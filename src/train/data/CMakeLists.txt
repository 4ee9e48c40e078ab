plait_library(data PUBLIC plait_models plait_io PRIVATE nlohmann_json::nlohmann_json)

# Where Plait looks for its Python side when the environment does not say.
set_property(SOURCE python.cpp PROPERTY COMPILE_DEFINITIONS
  PLAIT_BUILD_PYTHON="${Python_EXECUTABLE}"
  PLAIT_PYTHON_PACKAGES="${PROJECT_SOURCE_DIR}/python")
