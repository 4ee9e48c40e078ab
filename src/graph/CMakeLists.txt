plait_library(graph SOURCES *.cpp ops/*.cpp PUBLIC plait_base)
