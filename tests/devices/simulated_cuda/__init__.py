"""Two simulated NVIDIA GPUs, on which the real CuPy wheel runs. See `make test-simulated-cuda`.

    install.py   puts the calls of api.py in the place of CUDA's runtime and driver
    api.py       those calls, with CUDA's rules for devices, contexts and errors
    streams.py   streams that run work only when something waits for it
    threads.py   lets several threads call and wait
    memory.py    device and pinned memory
    kernels.py   runs a kernel's text, which NVRTC has accepted, on the processor (with device.h)
    plugin.py    does all this in pytest, and site/ in the processes that tests start

It shows that Stoker calls CuPy correctly, waits wherever it must, and has correct kernels in
their CUDA form. It says nothing about speed, a GPU's own arithmetic, or PyTorch's and JAX's CUDA
builds. CuPy's own kernels, such as those behind `a + b` and `a.copy()`, do not run on it.
"""
