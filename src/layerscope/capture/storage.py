"""Where pooled rows collect: on the GPU, then in memory, then on disk as they outgrow each."""

import shutil
import tempfile
from collections import defaultdict
from typing import IO, Any

import numpy as np
import psutil
import torch

from layerscope.errors import LayerscopeError

# The probes need the rest, and the training and test rows each get this share.
SHARE_OF_FREE_MEMORY = 0.25


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


class RowStore:
    def __init__(self, memory_budget: float | None, gpu: torch.device | None) -> None:
        if memory_budget is None:
            memory_budget = SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available
        self._memory_budget = memory_budget
        self._gpu_budget = SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(gpu)[0] if gpu else 0
        self._on_gpu = gpu is not None
        self._bytes = 0
        self._chunks: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._files: dict[str, IO[bytes]] = {}
        self._row_types: dict[str, np.dtype] = {}

    def check_room(self, first_batch: dict[str, torch.Tensor], rows: int) -> None:
        sizes = {layer: chunk[0].nbytes * rows for layer, chunk in first_batch.items()}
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
        if self._on_gpu and self._bytes > min(self._gpu_budget, self._memory_budget):
            self._on_gpu = False
            for chunks in self._chunks.values():
                chunks[:] = [chunk.cpu() for chunk in chunks]
        for layer, chunk in batch.items():
            self._chunks[layer].append(chunk if self._on_gpu else chunk.cpu())
        if self._bytes > self._memory_budget:
            self._write_out()

    def _write_out(self) -> None:
        for layer, chunks in self._chunks.items():
            if layer not in self._files:
                # It has no name, so it goes with the last array that maps it, even after a crash.
                self._files[layer] = tempfile.TemporaryFile()  # noqa: SIM115
                self._row_types[layer] = np.dtype((chunks[0].numpy().dtype, chunks[0].shape[1:]))
            for chunk in chunks:
                self._files[layer].write(chunk.contiguous().numpy().data)
            chunks.clear()

    def arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        for layer, chunks in self._chunks.items():
            if file := self._files.get(layer):
                file.flush()
                arrays[layer] = np.memmap(file, self._row_types[layer], mode="r+")
            else:
                rows = torch.cat(chunks)
                arrays[layer] = rows if self._on_gpu else rows.numpy()
                chunks.clear()
        return arrays

    def close(self) -> None:
        for file in self._files.values():
            file.close()
