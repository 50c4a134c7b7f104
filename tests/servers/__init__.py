"""Servers that tests and benchmarks start on loopback. Each is a context manager.

| Fixture | Class | For |
|---|---|---|
| `http_server` | `HttpServer` | Most tests: HTTP and some S3, with a log, and faults on demand |
| `nginx` | `Nginx` | A real HTTP server |
| `seaweedfs` | `SeaweedFs` | A real S3, which checks signatures |

All have `url(path)` or `s3_url(path)`, and the `storage_options` that go with them.
"""
