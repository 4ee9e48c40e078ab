plait_test(kernels plait_kernels torch)
