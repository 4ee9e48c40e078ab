plait_test(runtime plait_runtime plait_models)
