"""Replay buffers that are filled as batches pass. Storage is allocated once, in the type that it is given."""

import torch
from torch import nn

from icl_ray.data.examples import Batch


class Buffer(nn.Module):
    """Up to `capacity` rows of named tensors."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.size = capacity, 0

    def __len__(self) -> int:
        return self.size

    @property
    def contents(self) -> Batch:
        """Views of what is stored."""
        return Batch({name: rows[: self.size] for name, rows in self.named_buffers() if self.size})

    def sample(self, count: int) -> Batch:
        return self.contents.sample(count)

    def append(self, batch: Batch) -> None:
        self.write(batch, {self.size + row: row for row in range(len(batch.y))})

    def write(self, batch: Batch, row_for_slot: dict[int, int]) -> None:
        if not row_for_slot:
            return
        slots, rows = torch.tensor(list(row_for_slot.items())).to(batch.y.device, non_blocking=True).T
        for name, tensor in batch.items():
            if name not in self._buffers:
                self.register_buffer(name, tensor.new_zeros(self.capacity, *tensor.shape[1:]))
            self.get_buffer(name)[slots] = tensor.detach()[rows]
        self.size = max(self.size, max(row_for_slot) + 1)


class Reservoir(Buffer):
    """A uniform sample of everything offered."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.offered = 0

    def offer(self, batch: Batch) -> None:
        if not self.capacity:
            return
        writes = {}
        for row, draw in enumerate(torch.rand(len(batch.y), dtype=torch.float64).tolist()):
            slot = self.offered if self.offered < self.capacity else int(draw * (self.offered + 1))
            if slot < self.capacity:
                writes[slot] = row
            self.offered += 1
        self.write(batch, writes)


class BalancedReservoir(Buffer):
    """A reservoir for each class. The largest gives up a slot whenever a smaller one needs it."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.slots: list[list[int]] = []
        self.offered: list[int] = []

    def offer(self, batch: Batch) -> None:
        writes, size = {}, self.size
        draws = torch.rand(len(batch.y), dtype=torch.float64).tolist()
        for row, (label, draw) in enumerate(zip(batch.y.tolist(), draws, strict=True)):
            while label >= len(self.slots):
                self.slots.append([])
                self.offered.append(0)
            self.offered[label] += 1
            own, largest = self.slots[label], max(self.slots, key=len)
            if size < self.capacity:
                own.append(size)
                writes[size], size = row, size + 1
            elif len(largest) > len(own) + 1:
                own.append(largest.pop(int(draw * len(largest))))
                writes[own[-1]] = row
            elif (place := int(draw * self.offered[label])) < len(own):
                writes[own[place]] = row
        self.write(batch, writes)
