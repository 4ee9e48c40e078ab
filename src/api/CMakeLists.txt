plait_library(api PUBLIC plait_train)
