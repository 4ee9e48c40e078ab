plait_test(compile plait_compile plait_models)
