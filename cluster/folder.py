"""A local folder or an object store's prefix, where one file at a time is replaced atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from solver.errors import UserError, first_line


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        given = os.fspath(location)
        self.location = without_secrets(given)
        with self.errors("open"):
            uri = given if "://" in given else Path(given).expanduser().resolve().as_uri()
            self.filesystem, root = fs.FileSystem.from_uri(uri)
        self.root = root.rstrip("/")
        self._local = self.filesystem.type_name == "local"

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def names(self, directory: str) -> list[str]:
        """The finished files of a subfolder."""
        with self.errors("list"):
            selector = fs.FileSelector(self.path(directory), allow_not_found=True)
            found = self.filesystem.get_file_info(selector)
        return sorted(f.base_name for f in found if f.is_file and f.base_name[0] not in "._")

    def read(self, name: str) -> bytes | None:
        path = self.path(name)
        with self.errors("read"), suppress(FileNotFoundError, NotADirectoryError):
            stream = self.filesystem.open_input_stream(path)
            with stream:
                return bytes(stream.read())
        return None

    def write(self, name: str, data: "bytes | pa.Buffer") -> None:
        with self.errors("write to"):
            if not self._local:  # an object appears whole or not at all
                with self.filesystem.open_output_stream(self.path(name)) as stream:
                    stream.write(data)
                return
            target = Path(self.path(name))
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{target.name}.tmp")  # Parquet readers skip dot files
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with self.errors("delete from"), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    @contextmanager
    def errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            cause = first_line(error)
            if verb == "open" and "://" in self.location and isinstance(error, pa.ArrowInvalid):
                cause = "not a URI that pyarrow supports"  # its message repeats any password
            raise UserError(f"cannot {verb} {self.location}: {cause}") from error


def without_secrets(location: str) -> str:
    """A URI may carry a key as its user and password."""
    if "://" not in location:
        return location
    scheme, _, rest = location.partition("://")
    # Not urlsplit: a secret key may hold an unescaped slash.
    has_password = ":" in rest.partition("@")[0] and "@" in rest
    return f"{scheme}://{(rest.rpartition('@')[2] if has_password else rest).partition('?')[0]}"


def read_bytes(location: str) -> bytes:
    parent, name = parent_and_name(location)
    if (content := Folder(parent).read(name)) is None:
        raise UserError(f"cannot read {without_secrets(location)}: there is no such file")
    return content


def joined(folder: str, name: str) -> str:
    path, query = _apart_from_query(folder)
    return os.path.join(path, name) + query


def parent_and_name(location: str) -> tuple[str, str]:
    path, query = _apart_from_query(location)
    parent, name = os.path.split(path)
    return (parent or ".") + query, name


def _apart_from_query(location: str) -> tuple[str, str]:
    path, mark, query = location.partition("?") if "://" in location else (location, "", "")
    return path, mark + query
