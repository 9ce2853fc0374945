"""Loads some variables of a MATLAB file, without decompressing the others as SciPy would."""

import re
import struct
import zlib
from collections.abc import Collection, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

from scipy.io import loadmat

# From "MAT-File Format" by MathWorks: the header ends with the version and the byte order, and each variable
# follows as a tag of type and size, and its data.
HEADER_BYTES, LITTLE_ENDIAN_VERSION_5 = 128, b"\x00\x01IM"
TAG, COMPRESSED_TYPE = struct.Struct("<II"), 15
# A matrix of two dimensions starts with its tag, its flags and its dimensions. A short name is in its tag.
MATRIX_NAME = re.compile(rb".{24}\x05\0{3}\x08\0{3}.{8}\x01\0(?:[\1-\4]\0|\0\0.{4})(\w+)", re.DOTALL)
MAX_PREFIX_BYTES = 512


def load_variables(path: Path, names: Collection[str]) -> dict[str, Any]:
    """Return those of the variables `names` that the file at `path` has, as `scipy.io.loadmat` does."""
    content = path.read_bytes()
    if content[:HEADER_BYTES].endswith(LITTLE_ENDIAN_VERSION_5):
        content = b"".join([content[:HEADER_BYTES], *_select_variables(memoryview(content), names)])
    variables = loadmat(BytesIO(content), variable_names=list(names))
    return {name: variables[name] for name in names if name in variables}


def _select_variables(content: memoryview, names: Collection[str]) -> Iterator[memoryview]:
    """Yield the variables in `content`, except the compressed ones whose name is not among `names`."""
    offset = HEADER_BYTES
    while offset < len(content):
        data_type, size_bytes = TAG.unpack_from(content, offset)
        variable = content[offset : (offset := offset + TAG.size + size_bytes)]
        match = data_type == COMPRESSED_TYPE and MATRIX_NAME.match(
            zlib.decompressobj().decompress(variable[TAG.size : MAX_PREFIX_BYTES], MAX_PREFIX_BYTES)
        )
        if not match or match[1].decode() in names:
            yield variable
