plait_test(data plait_data)
