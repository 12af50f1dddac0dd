"""Models of a key's normal events. Each gives the detector the `Kernels` of `density`."""
