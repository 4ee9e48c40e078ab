plait_library(io PUBLIC plait_base PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
