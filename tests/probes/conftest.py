from tests.numerics.devices import backend, device, one_blas_thread, small_blocks, stand_in  # noqa: F401
