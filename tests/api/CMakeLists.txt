plait_test(api plait_api)
