"""Fetching a published file, guarded by its checksum."""

import hashlib
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

from layerscope.console import progress
from layerscope.errors import LayerscopeError
from layerscope.files import atomic

TIMEOUT_SECONDS = 20


def download(urls: Sequence[str], checksum: str, path: Path) -> None:
    """Try the mirrors in turn. `checksum` is like "md5:c32a…"."""
    for url in urls:
        try:
            return _fetch(url, checksum, path)
        except (URLError, HTTPException, ConnectionError, TimeoutError, LayerscopeError) as error:
            failure = f"{url} ({getattr(error, 'reason', error)})"
    raise LayerscopeError(
        f"Could not download {failure}. Put {path.name} in {path.parent}, or name a folder that "
        "holds the data set: `path` under `data` in params.yaml, or `--data FOLDER`."
    )


def _fetch(url: str, checksum: str, path: Path) -> None:
    algorithm, expected = checksum.split(":")
    digest = hashlib.new(algorithm)
    with (
        urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        progress(f"Downloading {path.name}", response.length) as advance,
        atomic(path) as partial,
        partial.open("wb") as file,
    ):
        while chunk := response.read(1 << 18):
            file.write(chunk)
            digest.update(chunk)
            advance(len(chunk))
        if digest.hexdigest() != expected:
            raise LayerscopeError("its checksum is wrong")
