"""Reduces the time that the garbage collector and the allocator take on the hot path."""

import gc

GENERATION_0_THRESHOLD = 200_000
LARGE_BLOCK_BYTES = 30 << 20  # just under the highest value of glibc's dynamic mmap threshold


def configure_gc() -> None:
    """Reduce the GC frequency, because a batch allocates many objects and no cycles. Call after startup."""
    gc.freeze()
    gc.set_threshold(GENERATION_0_THRESHOLD)
    # After this block is freed, glibc retains twice as much free memory (see mallopt(3)). Otherwise it
    # returns each batch's buffers to the operating system, and the next batch takes page faults on them.
    bytes(LARGE_BLOCK_BYTES)
