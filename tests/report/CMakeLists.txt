plait_test(report plait_report)
