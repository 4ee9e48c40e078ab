plait_library(report PUBLIC plait_plan plait_io PRIVATE nlohmann_json::nlohmann_json)
