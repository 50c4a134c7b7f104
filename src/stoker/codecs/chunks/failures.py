"""The negative codes that decoders return."""

DAMAGED = -1
TRUNCATED = -2
TOO_LARGE = -3
BAD_CHECKSUM = -4
OUT_OF_MEMORY = -5

_CAUSES = {
    DAMAGED: "damaged compressed data",
    TRUNCATED: "truncated data",
    TOO_LARGE: "decodes to more than the chunk's size",
    BAD_CHECKSUM: "checksum mismatch",
    OUT_OF_MEMORY: "out of memory",
}


def explain(code: int) -> str:
    """The cause behind a decoder's negative result."""
    return _CAUSES.get(code, f"unknown failure {code}")
