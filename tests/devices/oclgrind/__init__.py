"""The OpenCL kernels under Oclgrind, at a GPU's launch shapes. See `make test-oclgrind`.

Oclgrind interprets kernels. It reports data races, accesses out of bounds and barriers that only
some threads reach, none of which need show in a result on PoCL. It is slow, so inputs are small.
The files are named check_*.py, so that pytest runs them only when it is given their names.
"""
