plait_test(graph plait_graph)
