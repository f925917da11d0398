"""MD5, as RFC 1321 defines it, for many short messages. `hashlib` takes one at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade.jit import kernel

#: Messages hashed side by side. Each step is then a loop over them, which the compiler vectorises.
_LANES = 128

_START = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476], np.uint32)

# For each of the 64 steps: the constant that it adds, its rotation, and the word that it reads.
_SINES = np.array([int(abs(math.sin(step + 1)) * 2**32) for step in range(64)], np.uint32)
_ROTATIONS = np.tile([[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]], 4).ravel()
_WORDS = ((np.outer([1, 5, 3, 7], np.arange(16)) + np.array([[0], [1], [5], [0]])) % 16).ravel()


def leading_bits(prefix: bytes, text: NDArray[np.uint8], ends: NDArray[np.int64]) -> NDArray[Any]:
    """Return the first 64 bits of the digest of each ``prefix + text[ends[i]:ends[i + 1]]``."""
    out = np.empty((len(ends) - 1, 2), "<u4")
    _digests(np.frombuffer(prefix, np.uint8), text, ends, out)
    return out.view(">u8")[:, 0]


@kernel
def _digests(prefix: Any, text: Any, ends: Any, out: Any) -> None:
    block = np.empty(64, np.uint8)
    block_words = block.view(np.uint32)  # numba runs only on little-endian processors
    words = np.zeros((16, _LANES), np.uint32)
    state = np.empty((4, _LANES), np.uint32)
    for first in range(0, len(out), _LANES):
        count = min(_LANES, len(out) - first)
        sizes = len(prefix) + ends[first + 1 : first + count + 1] - ends[first : first + count]
        last_blocks = (sizes + 8) // 64  # a message is followed by 0x80 and 8 bytes of length
        for i in range(4):
            state[i] = _START[i]
        for number in range(last_blocks.max() + 1):
            start = 64 * number
            for lane in range(count):
                size, shift = sizes[lane], ends[first + lane] - len(prefix)
                for i in range(16):
                    block_words[i] = 0
                for at in range(start, min(len(prefix), start + 64)):
                    block[np.uint64(at - start)] = prefix[np.uint64(at)]
                for at in range(max(len(prefix), start), min(size, start + 64)):
                    block[np.uint64(at - start)] = text[np.uint64(shift + at)]
                if start <= size < start + 64:
                    block[size - start] = 0x80
                if number == last_blocks[lane]:
                    block_words[14], block_words[15] = (8 * size) & 0xFFFFFFFF, size >> 29
                for i in range(16):
                    words[i, lane] = block_words[i]
            _absorb(state, words)
            for lane in range(count):
                if number == last_blocks[lane]:
                    out[first + lane, 0], out[first + lane, 1] = state[0, lane], state[1, lane]


@kernel
def _absorb(state: Any, words: Any) -> None:
    """Mix one block of each lane's message into its state."""
    work = state.copy()
    for step in range(64):
        a, b, c, d = (
            work[-step % 4],
            work[(1 - step) % 4],
            work[(2 - step) % 4],
            work[(3 - step) % 4],
        )
        word, sine = words[_WORDS[step]], _SINES[step]
        left, right = np.uint32(_ROTATIONS[step] & 31), np.uint32(-_ROTATIONS[step] & 31)
        for lane in range(_LANES):
            x, y, z = b[lane], c[lane], d[lane]
            if step < 16:
                mixed = (x & y) | (~x & z)
            elif step < 32:
                mixed = (x & z) | (y & ~z)
            elif step < 48:
                mixed = x ^ y ^ z
            else:
                mixed = y ^ (x | ~z)
            total = np.uint32(a[lane] + mixed + sine + word[lane])
            a[lane] = x + (np.uint32(total << left) | np.uint32(total >> right))
    state += work
