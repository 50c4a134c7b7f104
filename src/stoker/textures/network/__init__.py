"""Whole networks: read from ONNX, calibrated, turned into passes, run, saved and exported."""

__all__: list[str] = []
