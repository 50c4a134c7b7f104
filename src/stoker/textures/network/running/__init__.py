"""From a graph of layers to a plan of textures and passes, and running that plan."""

__all__: list[str] = []
