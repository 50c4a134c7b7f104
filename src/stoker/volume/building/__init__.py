"""From photographs to a scene, as `stoker volume reconstruct` does it."""

__all__: list[str] = []
