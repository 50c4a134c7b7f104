"""The built-in operations: convolution, pooling, dense layers and image input."""

__all__: list[str] = []
