plait_test(compile plait_compile plait_models)
set_source_files_properties(walkthrough_test.cpp PROPERTIES
  COMPILE_DEFINITIONS PLAIT_DOCS="${PROJECT_SOURCE_DIR}/docs")
