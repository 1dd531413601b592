"""A Python object as one message, whose large buffers are not copied into the pickle.

The message is `MAGIC`, the number of sections in 32 bits and each one's length in 64,
all little-endian, and then the sections: the pickle, and the buffers that are out of
band. Each of those begins at a multiple of `ALIGNMENT`.
"""

import pickle
import struct
from typing import Any

from ._errors import InvalidInputError
from ._memory import Buffer

MAGIC = b"twp\x01"
"""Its last byte is the format's version."""
ALIGNMENT = 16
OUT_OF_BAND = 4096
"""A shorter buffer is cheaper to copy."""


def dump(value: object) -> list[Buffer]:
    """The parts of the message."""
    large: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= OUT_OF_BAND:
            large.append(raw)
        return raw.nbytes < OUT_OF_BAND

    stream = pickle.dumps(value, protocol=5, buffer_callback=stays_in_band)
    lengths = [len(stream), *map(len, large)]
    header = struct.pack(f"<4sI{len(lengths)}Q", MAGIC, len(lengths), *lengths)
    parts: list[Buffer] = [header, stream]
    end = len(header) + len(stream)
    for buffer in large:
        padding = -end % ALIGNMENT
        parts += [bytes(padding), buffer]
        end += padding + len(buffer)
    return parts


def load(message: Buffer) -> Any:
    """The object, whose large buffers stay in `message`."""
    view = memoryview(message)
    count = int.from_bytes(view[4:8], "little")
    end = 8 + 8 * count
    if view[:4] != MAGIC or count == 0 or end > len(view):
        raise _not_pickled()
    sections: list[memoryview] = []
    for length in struct.unpack_from(f"<{count}Q", view, 8):
        start = end + -end % ALIGNMENT if sections else end
        end = start + length
        sections.append(view[start:end])
    if end != len(view):
        raise _not_pickled()
    return pickle.loads(sections[0], buffers=sections[1:])


def _not_pickled() -> InvalidInputError:
    return InvalidInputError(
        "the message is not from `send_pickled`; give each kind of message its own tag"
    )
