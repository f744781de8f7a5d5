"""The disk cache of compiled kernels. Whatever is wrong with it costs one warning, never a convolution."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from winoconv.backends.support.caller import warn_caller
from winoconv.backends.support.home import cache_dir, write_atomically

_DIGEST_BYTES = hashlib.sha256().digest_size
_reported: set[Path] = set()


class CacheWarning(UserWarning):
    """The kernel cache is damaged or cannot be written, so kernels are compiled again."""


def cached(key: Iterable[str], build: Callable[[], bytes], folder: str = "kernels") -> bytes:
    """What `build` returns, from the disk if it ran before with this key.

    A file starts with a digest of its name and contents, because a driver may crash on damaged code.
    """
    path = cache_dir() / folder / hashlib.sha256("\0".join(key).encode()).hexdigest()
    try:
        stored = path.read_bytes()
        if stored == _sealed(path, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
        _report(cache_dir(), "holds a damaged file, which is compiled again")
    except FileNotFoundError:
        pass
    except OSError as error:
        _report(cache_dir(), f"cannot be read ({error.strerror}); set WINOCONV_HOME to another folder")
    code = build()
    try:
        write_atomically(path, _sealed(path, code))
    except OSError as error:
        _report(cache_dir(), f"cannot be written ({error.strerror}); set WINOCONV_HOME to another folder")
    return code


def _sealed(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest() + code


def _report(folder: Path, trouble: str) -> None:
    if folder not in _reported:
        _reported.add(folder)
        warn_caller(f"the kernel cache {folder} {trouble}", CacheWarning)
