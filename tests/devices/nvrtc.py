"""Compiles a kernel source as CUDA, which takes NVRTC but neither a GPU nor its driver."""

from cuda.bindings import nvrtc

from stoker.devices.kernel_source import assemble, define_lines

# The language level and the flushing of denormals are what CuPy asks for. A real
# architecture also runs the assembler, which alone checks inline PTX and a kernel's resources.
OPTIONS = [b"--gpu-architecture=sm_75", b"--std=c++17", b"--ftz=true"]


def compile_as_cuda(source, defines=None):
    """The PTX of `source`, given as to `ComputeDevice.kernel`. A failure shows the log."""
    text = assemble(source, define_lines(defines or {}))
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), OPTIONS)
        log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
        return _read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program, get_size, get_text):
    _, size = get_size(program)
    text = bytearray(size)
    get_text(program, text)
    return text.decode().rstrip("\0")
