"""The built-in operations: convolution, pooling and image input."""

__all__: list[str] = []
