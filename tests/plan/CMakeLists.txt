plait_test(plan plait_plan nlohmann_json::nlohmann_json)
