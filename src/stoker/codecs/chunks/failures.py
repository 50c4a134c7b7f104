"""The negative codes that decoders return."""

DAMAGED = -1
TRUNCATED = -2
TOO_LARGE = -3
BAD_CHECKSUM = -4
OUT_OF_MEMORY = -5
UNKNOWN_VARIANT = -6

_CAUSES = {
    DAMAGED: "damaged compressed data",
    TRUNCATED: "truncated data",
    TOO_LARGE: "decodes to more than the chunk's size",
    BAD_CHECKSUM: "checksum mismatch",
    OUT_OF_MEMORY: "out of memory",
    UNKNOWN_VARIANT: "its header is wrong, or asks for a variant of the codec that Stoker lacks",
}


def explain(code: int) -> str:
    """The cause behind a decoder's negative result."""
    return _CAUSES.get(code, f"unknown failure {code}")
