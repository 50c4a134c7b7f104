"""A tar header whose sizes are checked before `tarfile` acts on them."""

import tarfile

# These hold the next member's long name or attributes, which `tarfile` reads whole.
_EXTENSIONS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
_MOST_EXTENSION_BYTES, _MOST_BYTES = 64 << 20, 1 << 56


class TarHeader(tarfile.TarInfo):
    """Pass it as `tarinfo`. A negative size would send `tarfile` back, and round for ever."""

    __slots__ = ()

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """The method that `tarfile` offers to subclasses."""
        _check(self.size, _MOST_EXTENSION_BYTES if self.type in _EXTENSIONS else _MOST_BYTES)
        try:
            member: tarfile.TarInfo = super()._proc_member(tar)  # type: ignore[misc]
        except (IndexError, RecursionError, ValueError) as error:
            raise tarfile.ReadError(f"a header makes no sense: {error}") from error
        _check(member.size, _MOST_BYTES)  # An extension may have replaced it.
        return member


def _check(size: int, most: int) -> None:
    if not 0 <= size <= most:
        raise tarfile.ReadError(f"a header gives a size of {size:,} bytes")
