"""MD5, as RFC 1321 defines it, for many short messages at once. `hashlib` takes one at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from persuade.jit import kernel

#: Messages hashed side by side. Each step is then a loop over them, which the compiler vectorises.
_LANES = 128

_START = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476], np.uint32)
# For each of the 64 steps: the constant that it adds, its rotation, and the word that it reads.
_SINES = (np.abs(np.sin(np.arange(1, 65))) * 2**32).astype(np.uint32)
_ROTATIONS = np.tile([[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]], 4).ravel()
_WORDS = ((np.outer([1, 5, 3, 7], np.arange(16)) + np.array([[0], [1], [5], [0]])) % 16).ravel()


def digests(prefix: str, keys: Any) -> Any:
    """Return a row of 16 bytes for each key, integer or text: the digest of `prefix` and it."""
    _, ends, text = pa.array(keys).cast(pa.large_string()).buffers()
    head, text = np.frombuffer(prefix.encode(), np.uint8), np.frombuffer(text, np.uint8)
    out = np.empty((len(keys), 4), np.uint32)  # numba runs only on little-endian processors
    _hash(head, text, np.frombuffer(ends, np.int64, len(keys) + 1), out)
    return out


@kernel
def _hash(head: Any, text: Any, ends: Any, out: Any) -> None:
    for first in range(0, len(out), _LANES):
        sizes = len(head) + np.diff(ends[first : first + _LANES + 1])
        last = (sizes + 8) // 64  # a message is followed by 0x80, and its block ends in its length
        state = _START.repeat(_LANES).reshape(4, _LANES)
        for number in range(last.max() + 1):
            start, blocks = 64 * number, np.zeros((_LANES, 64), np.uint8)
            words = blocks.view(np.uint32)
            for lane, size in enumerate(sizes):
                shift = ends[first + lane] - len(head)
                # An unsigned index spares the test for a negative one.
                for at in range(start, min(len(head), start + 64)):
                    blocks[lane, np.uint64(at - start)] = head[np.uint64(at)]
                for at in range(max(len(head), start), min(size, start + 64)):
                    blocks[lane, np.uint64(at - start)] = text[np.uint64(shift + at)]
                if start <= size < start + 64:
                    blocks[lane, size - start] = 0x80
                if number == last[lane]:
                    words[lane, 14], words[lane, 15] = 8 * size, size >> 29
            _absorb(state, words)
            for done in np.flatnonzero(last == number):
                for word in range(4):
                    out[first + done, word] = state[word, done]


@kernel
def _absorb(state: Any, blocks: Any) -> None:
    """Mix one block of each lane's message into its state."""
    a, b, c, d = state.copy()
    words = blocks.T.copy()
    for step in range(64):
        word, sine = words[_WORDS[step]], _SINES[step]
        left, right = np.uint32(_ROTATIONS[step] & 31), np.uint32(-_ROTATIONS[step] & 31)
        for lane in range(_LANES):
            x, y, z = b[lane], c[lane], d[lane]
            rounds = (x & y) | (~x & z), (x & z) | (y & ~z), x ^ y ^ z, y ^ (x | ~z)
            total = np.uint32(a[lane] + rounds[step // 16] + sine + word[lane])
            a[lane] = x + (np.uint32(total << left) | np.uint32(total >> right))
        a, b, c, d = d, a, b, c
    state += np.stack((a, b, c, d))
