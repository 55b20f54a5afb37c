"""The file formats in which MNIST and CIFAR are published."""

import math
import pickletools
import struct

import numpy as np

from layerscope.errors import LayerscopeError

CIFAR_SHAPE = (3, 32, 32)
CIFAR_PIXELS = math.prod(CIFAR_SHAPE)
IDX_OF_BYTES = b"\0\0\x08"

Batch = tuple[np.ndarray, np.ndarray]  # images, labels


def damaged(name: object, why: object) -> LayerscopeError:
    return LayerscopeError(f"{name} is truncated or damaged ({why}). Copy or download it again.")


def parse_idx(content: bytes, dimensions: int, name: str) -> np.ndarray:
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != IDX_OF_BYTES + bytes([dimensions]):
        raise damaged(name, "it has no IDX header")
    shape = struct.unpack(f">{dimensions}I", content[4:header])
    if len(content) != (expected := header + math.prod(shape)):
        raise damaged(name, f"{len(content):,} bytes where its header says {expected:,}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def parse_cifar_binary(content: bytes, label_bytes: int, name: str) -> Batch:
    """CIFAR-100 has two label bytes, the coarse label and then the fine one."""
    record = label_bytes + CIFAR_PIXELS
    if not content or len(content) % record:
        raise damaged(name, f"{len(content):,} bytes are not whole records of {record:,}")
    records = np.frombuffer(content, np.uint8).reshape(-1, record)
    return records[:, label_bytes:].reshape(-1, *CIFAR_SHAPE), records[:, label_bytes - 1]


def parse_cifar_python(content: bytes, name: str) -> Batch:
    """Read the batch that torchvision downloads. It is a pickle, so it is scanned, never run."""
    labels: list[int] = []
    pixels, key, order = "", "", ""
    column_major = False
    try:
        for operation, value, _ in pickletools.genops(content):
            if operation.name in ("NEWTRUE", "NEWFALSE"):
                column_major = operation.name == "NEWTRUE"
            elif isinstance(value, str):
                key = value
                if len(value) > len(pixels):
                    pixels, order = value, "F" if column_major else "C"
            elif operation.name == "BININT1" and key in ("labels", "fine_labels"):
                labels.append(value)  # type: ignore[arg-type]
    except ValueError as error:
        raise damaged(name, error) from error
    if not labels or len(pixels) != len(labels) * CIFAR_PIXELS:
        raise damaged(name, "its labels and pixels do not match")
    flat = np.frombuffer(pixels.encode("latin-1"), np.uint8)
    rows = flat.reshape(len(labels), -1) if order == "C" else flat.reshape(-1, len(labels)).T
    return rows.reshape(-1, *CIFAR_SHAPE), np.array(labels)
