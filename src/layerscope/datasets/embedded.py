"""Files that a table names or holds."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from layerscope.errors import needing_extras


@dataclass(frozen=True)
class Embedded:
    """A file within another one, such as a Parquet table or a prepared set."""

    name: str
    read_bytes: Callable[[], bytes]

    def __str__(self) -> str:
        return self.name


File = Path | Embedded


def readable(file: File) -> Path | IO[bytes]:
    return file if isinstance(file, Path) else io.BytesIO(file.read_bytes())


def as_file(cell: Any, folder: Path, name: str) -> File | None:
    """A cell is a path, a PIL image, or what Hugging Face keeps of an image or a recording."""
    content = io.BytesIO()
    if hasattr(cell, "getbands"):
        cell.save(content, "TIFF" if cell.mode == "CMYK" else "PNG")
    elif isinstance(cell, dict) and "array" in cell:
        with needing_extras():
            import soundfile
        soundfile.write(content, cell["array"], cell["sampling_rate"], "FLOAT", format="WAV")
        name += ".wav"
    elif isinstance(cell, dict) and cell.get("bytes"):
        content, name = io.BytesIO(cell["bytes"]), cell.get("path") or name
    else:
        path = str(cell.get("path") if isinstance(cell, dict) else cell)
        # A table that was made on Windows has backslashes.
        choices = (folder / text for text in (path, path.replace("\\", "/")))
        return next(filter(os.path.isfile, choices), None)
    return Embedded(name, content.getvalue)
