"""Objects in S3, GCS, Azure or on an HTTP server, read through obstore."""

__all__: list[str] = []
