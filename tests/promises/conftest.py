# Collected only when named, as `make test-released` and `make test-install` do.
collect_ignore = ["install", "released"]
