add_subdirectory(data)

plait_library(train SOURCES *.cpp doctor/*.cpp generate/*.cpp sync/*.cpp
  PUBLIC plait_models plait_compile plait_plan plait_report
         plait_io plait_data plait_kernels plait_comm plait_runtime
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
set_source_files_properties(agreement.cpp PROPERTIES
  COMPILE_DEFINITIONS PLAIT_VERSION="${PROJECT_VERSION}")
