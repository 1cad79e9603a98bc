"""Cloud storage paths that raise `OSError` on failure, as local paths do."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from etils.epath import Path, gpath


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # TensorFlow and gcsfs each have their own exception classes.
        raise OSError(None, f"{type(error).__name__}: {error}".rstrip("."), str(path)) from error


def _wrap_method(method: Callable) -> Any:
    @functools.wraps(method)
    def call_method(path: Path, *arguments: Any, **keywords: Any) -> Any:
        with _translate_errors(path):
            result = method(path, *arguments, **keywords)
            return iter(list(result)) if isinstance(result, Iterator) else result

    return call_method


class BucketPath(gpath.PosixGPath):
    exists = _wrap_method(gpath.PosixGPath.exists)
    is_dir = _wrap_method(gpath.PosixGPath.is_dir)
    iterdir = _wrap_method(gpath.PosixGPath.iterdir)
    glob = _wrap_method(gpath.PosixGPath.glob)
    stat = _wrap_method(gpath.PosixGPath.stat)
    mkdir = _wrap_method(gpath.PosixGPath.mkdir)
    rmtree = _wrap_method(gpath.PosixGPath.rmtree)
    unlink = _wrap_method(gpath.PosixGPath.unlink)
    rename = _wrap_method(gpath.PosixGPath.rename)
    replace = _wrap_method(gpath.PosixGPath.replace)
    copy = _wrap_method(gpath.PosixGPath.copy)

    @contextlib.contextmanager
    def open(self, *arguments: Any, **keywords: Any) -> Iterator[Any]:  # type: ignore[override]
        """Opens the file. Cloud storage reports a failure only on read, write or close."""
        with _translate_errors(self), super().open(*arguments, **keywords) as file:
            yield file
