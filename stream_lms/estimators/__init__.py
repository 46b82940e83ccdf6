"""River regressors over the compiled kernels."""
