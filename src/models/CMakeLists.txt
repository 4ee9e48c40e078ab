plait_library(models PUBLIC plait_graph PRIVATE nlohmann_json::nlohmann_json)
