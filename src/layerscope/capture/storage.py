"""Where pooled rows collect: on the GPU, then in memory, then on disk as they outgrow each."""

import shutil
import tempfile
from collections import defaultdict
from typing import IO, Any

import numpy as np
import torch

from layerscope.devices import CPU, free_bytes
from layerscope.errors import LayerscopeError

# The training rows and the test rows may each take this share. The probes need the rest.
SHARE_OF_FREE_MEMORY = 0.25


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


class RowStore:
    def __init__(self, memory_budget: float | None, gpu: torch.device | None) -> None:
        if memory_budget is None:
            memory_budget = SHARE_OF_FREE_MEMORY * free_bytes(CPU)
        self._memory_budget = memory_budget
        self._gpu_budget = SHARE_OF_FREE_MEMORY * free_bytes(gpu) if gpu else -1
        self._bytes = 0
        self._chunks: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._buffers: dict[str, bytearray] = defaultdict(bytearray)
        # The files have no name, so the system deletes each once it is unmapped, even in a crash.
        self._files: dict[str, IO[bytes]] = defaultdict(tempfile.TemporaryFile)
        self._row_types: dict[str, np.dtype] = {}

    def check_room(self, first_batch: dict[str, torch.Tensor], rows: int) -> None:
        sizes = {layer: chunk[:1].nbytes * rows for layer, chunk in first_batch.items()}
        folder = tempfile.gettempdir()
        free = shutil.disk_usage(folder).free
        if sum(sizes.values()) > max(self._memory_budget, free):
            widest = max(sizes, key=sizes.__getitem__)
            raise LayerscopeError(
                f"The features of {rows:,} rows would take {gigabytes(sum(sizes.values()))} "
                f"(layer {widest!r} alone {gigabytes(sizes[widest])}), and {folder} has "
                f"{gigabytes(free)} free. Use pool='mean', fewer `layers` or fewer rows, "
                "or point TMPDIR at a larger disk."
            )

    def append(self, batch: dict[str, torch.Tensor]) -> None:
        self._bytes += sum(chunk.nbytes for chunk in batch.values())
        for layer, chunk in batch.items():
            self._chunks[layer].append(chunk)
        if self._bytes <= min(self._gpu_budget, self._memory_budget):
            return
        # Each layer gets one growing buffer, because many small tensors would fragment the heap.
        for layer, chunks in self._chunks.items():
            for rows in (chunk.cpu().contiguous().numpy() for chunk in chunks):
                self._row_types[layer] = np.dtype((rows.dtype, rows.shape[1:]))
                self._buffers[layer] += rows.data
            chunks.clear()
        if self._bytes > self._memory_budget:
            for layer, buffer in self._buffers.items():
                self._files[layer].write(buffer)
                buffer.clear()

    def arrays(self, order: np.ndarray) -> dict[str, Any]:
        """`order` lists the stored rows in the order in which they are wanted."""
        arrays = self._arrays()
        for rows in arrays.values() if (np.diff(order) < 0).any() else ():
            rows[:] = rows[order]
        return arrays

    def _arrays(self) -> dict[str, Any]:
        types = self._row_types
        for file in self._files.values():
            file.flush()
        if self._files:
            return {name: np.memmap(file, types[name]) for name, file in self._files.items()}
        if self._buffers:
            return {name: np.frombuffer(data, types[name]) for name, data in self._buffers.items()}
        return {name: torch.cat(self._chunks.pop(name)) for name in list(self._chunks)}

    def close(self) -> None:
        for file in self._files.values():
            file.close()
