"""Where a randomised rule's uniform numbers come from: a generator, or each case's key."""

from __future__ import annotations

import hashlib
import numbers
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.labels import label_column, missing_rows
from persuade.errors import PersuadeError

#: An integer seed repeats its draws at every call. In batches of fewer cases than this, that
#: distorts a rule's chances enough to break its budget.
LEAST_SEEDED_BATCH = 1000
#: A few such batches are as good as one small sample, so only a longer series is refused.
_MAX_SMALL_BATCHES = 10


@dataclass(frozen=True, eq=False)
class KeyedDraws:
    """A uniform number for each case, fixed by the seed and the case's key.

    It is the first 13 hexadecimal digits of the MD5 digest of ``"{seed}:{key}"``, over 16 ** 13.
    MD5 is used because nearly every database and language has it, and not for secrecy. Customers'
    predictions rest on this definition, so it must never change.

    Examples
    --------
    >>> KeyedDraws.of(7, [42, "42", "ann"], 3).uniforms(np.arange(3)).round(6).tolist()
    [0.67614, 0.67614, 0.812227]
    """

    seed: int
    #: From `checked_keys`.
    keys: Any

    @classmethod
    def of(cls, seed: Any, keys: Any, size: int) -> KeyedDraws:
        """Check a caller's seed, and their keys for `size` cases."""
        seed, keys = checked_seed(seed), checked_keys(keys)
        if len(keys) != size:
            raise PersuadeError(f"there are {size:,} cases, but {len(keys):,} keys")
        return cls(seed, keys)

    def uniforms(self, rows: Ints) -> Floats:
        """Return the number in [0, 1) of each of these cases. No other key is hashed."""
        seeded, digests = hashlib.md5(f"{self.seed}:".encode(), usedforsecurity=False), bytearray()
        for key in self.keys[rows].tolist():
            digest = seeded.copy()  # which takes half as long as starting anew
            digest.update(str(key).encode())
            digests += digest.digest()
        return np.asarray((np.frombuffer(digests, ">u8")[::2] >> 12) / 16.0**13)


Draws: TypeAlias = "np.random.Generator | KeyedDraws"


def count_small_batch(rng: Any, chances: Floats, cases: Any) -> None:
    """Raise if a seed's draws would only repeat those that a rule with these `chances` has had."""
    seeded = _is_integer(type(rng)) or isinstance(rng, list | tuple | np.random.SeedSequence)
    if not seeded or not 0 < len(cases) < LEAST_SEEDED_BATCH:
        return
    batches, batch = small_batches(str(rng), hash(chances.tobytes())), hash(cases.tobytes())
    if batches[-1:] != [batch] and len(batches) <= _MAX_SMALL_BATCHES:  # a rerun is no new batch
        batches.append(batch)
    if len(cases) == 1 or len(batches) > _MAX_SMALL_BATCHES:
        raise PersuadeError(
            f"the seed {rng} gives the same draws at every call, so one case at a time, or a"
            " series of small batches, would break this randomised rule's budget. Give keys, or"
            f" make one numpy.random.default_rng({rng}) and share it between the calls"
        )


@lru_cache(maxsize=1024)
def small_batches(seed: str, rule: int) -> list[int]:
    """Return the process's list of them, which outlasts a rule that is loaded for each batch."""
    return []


def checked_seed(seed: Any, name: str = "rng") -> int:
    """Return the seed of keyed draws. A generator will not do, since it changes as it is used."""
    if not _is_integer(type(seed)) or seed < 0:
        raise PersuadeError(
            f"with keys, {name} must be a non-negative integer that stays the same from call to"
            f" call, but is {seed!r:.80}"
        )
    return int(seed)


def checked_keys(keys: Any) -> Any:
    """Return a caller's keys as an array of integers, or of text with no white space round it.

    Tables are read without the white space round a cell, and the two must agree.
    """
    column = label_column("keys", [keys] if np.isscalar(keys) or isinstance(keys, set) else keys)
    if column.dtype.kind in "iu" or not len(column):
        return column
    given = column.tolist() if column.dtype.kind in "OUT" else column[:1]
    kinds = set(map(type, given))
    wrong = {kind for kind in kinds if not (issubclass(kind, str) or _is_integer(kind))}
    texts = [] if wrong else [x.strip() if isinstance(x, str) else str(int(x)) for x in given]
    if (wrong or not all(texts)) and (missing := missing_rows("keys", column)).any():
        at = int(missing.argmax())
        raise PersuadeError(f"every case needs a key, but keys[{at}] is missing or blank")
    if wrong:
        at, key = next(pair for pair in enumerate(given) if type(pair[1]) in wrong)
        is_float = isinstance(key, float | np.floating)
        reason = "Floats lose the last digits of long ids. " if is_float else ""
        raise PersuadeError(
            f"keys must be integers or text, but keys[{at}] is {key!r:.80}. {reason}Convert them to"
            " integers or to text, in the same way wherever they are used"
        )
    _require_one_spelling(texts)
    return np.fromiter(texts, object, len(texts))


def _require_one_spelling(keys: list[str]) -> None:
    """Refuse one name in two spellings. Composing its accents here would change a key's draw."""
    try:
        (joined := " ".join(keys)).encode()
    except UnicodeEncodeError as error:
        raise PersuadeError(f"keys must be valid Unicode: {error.reason}") from None
    if unicodedata.is_normalized("NFC", joined):
        return
    spellings: dict[str, str] = {}
    for key in keys:
        if (other := spellings.setdefault(unicodedata.normalize("NFC", key), key)) != key:
            raise PersuadeError(
                f"the keys {other!a:.80} and {key!a:.80} spell one name, which would have two"
                " draws. Convert them with unicodedata.normalize('NFC', key)"
            )


def _is_integer(kind: type) -> bool:
    return issubclass(kind, numbers.Integral) and not issubclass(kind, bool | np.timedelta64)
