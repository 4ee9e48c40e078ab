plait_library(compile PUBLIC plait_graph)
