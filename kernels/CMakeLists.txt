gradparity_part(kernels)
