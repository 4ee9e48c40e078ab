plait_library(kernels_cpu PUBLIC plait_base PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
