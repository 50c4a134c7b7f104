"""From an ONNX file and sample images to a graph of layers, with each tensor's levels."""

__all__: list[str] = []
