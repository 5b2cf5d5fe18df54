"""What the tests share: real kernels, a real JupyterLab, and waiting on conditions."""
