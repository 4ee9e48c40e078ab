plait_library(base PUBLIC fmt::fmt)
