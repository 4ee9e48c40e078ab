plait_library(plan
  PUBLIC plait_compile plait_models
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
