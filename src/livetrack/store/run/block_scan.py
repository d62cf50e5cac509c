"""Recovery of Zstandard blocks that have no index entry, by their own checksums."""

from collections.abc import Callable, Iterator
from compression import zstd

_CHUNK_BYTES = 1 << 16
_DESCRIPTOR_OFFSET = 4
_CHECKSUM_FLAG = 0b100
"""The bit of the frame header descriptor that announces a content checksum (RFC 8878)."""


def iter_verified_blocks(
    read_bytes: Callable[[int, int], bytes], offset: int
) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and data of consecutive blocks, until one cannot be verified.

    Args:
        read_bytes: Returns the bytes of the file at an offset, up to a length.
        offset: Start of the first block.
    """
    while block := _read_verified_block(read_bytes, offset):
        yield offset, block
        offset += len(block)


def _read_verified_block(read_bytes: Callable[[int, int], bytes], offset: int) -> bytes | None:
    descriptor = read_bytes(offset + _DESCRIPTOR_OFFSET, 1)
    if not descriptor or not descriptor[0] & _CHECKSUM_FLAG:
        return None
    decompressor = zstd.ZstdDecompressor()
    data = bytearray()
    while chunk := read_bytes(offset + len(data), _CHUNK_BYTES):
        data += chunk
        try:
            decompressor.decompress(chunk)
        except zstd.ZstdError:
            return None
        if decompressor.eof:
            return bytes(data[: len(data) - len(decompressor.unused_data)])
    return None
