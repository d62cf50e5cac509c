"""The size that a video container declares. FFmpeg decodes a truncated file without an error."""

from collections.abc import Callable
from pathlib import Path

_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11")
_MATROSKA_HEADER = bytes.fromhex("1a45dfa3")
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"uuid", b"sidx")
_MAX_CHUNKS = 1_000_000
_CHUNK_HEADER_BYTES = 24


def read_declared_size(path: Path) -> int:
    """Return the total size in bytes of the top-level chunks, or 0 if the format has none."""
    with path.open("rb") as file:
        parse_chunk_size = _select_chunk_size_parser(file.read(8))
        file_size = path.stat().st_size
        offset = 0
        for _ in range(_MAX_CHUNKS):
            file.seek(offset)
            header = file.read(_CHUNK_HEADER_BYTES)
            if not header or not (chunk_size := parse_chunk_size(header)):
                break
            offset += chunk_size
            if offset >= file_size:
                break
        return offset


def _select_chunk_size_parser(signature: bytes) -> Callable[[bytes], int]:
    """Return a function from a chunk's header to its size in bytes, which is 0 if undeclared."""
    if signature.startswith(b"RIFF"):
        return _parse_riff_chunk_size
    if signature.startswith(_MATROSKA_HEADER):
        return _parse_matroska_chunk_size
    return _parse_asf_chunk_size if signature == _ASF_HEADER else _parse_mp4_chunk_size


def _parse_riff_chunk_size(header: bytes) -> int:
    return 8 + int.from_bytes(header[4:8], "little") if header.startswith(b"RIFF") else 0


def _parse_asf_chunk_size(header: bytes) -> int:
    return int.from_bytes(header[16:24], "little") if header[:8] in (_ASF_HEADER, _ASF_DATA) else 0


def _parse_mp4_chunk_size(header: bytes) -> int:
    if header[4:8] not in _MP4_BOXES:
        return 0
    size = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if size == 1 else size


def _parse_matroska_chunk_size(header: bytes) -> int:
    # The element's ID and its size are variable-length integers. Leading zeros give each length.
    id_end = 9 - header[0].bit_length()
    if id_end > 4 or len(header) <= id_end:
        return 0
    size_end = id_end + 9 - header[id_end].bit_length()
    unknown_size = (1 << 7 * (size_end - id_end)) - 1
    size = int.from_bytes(header[id_end:size_end]) & unknown_size
    # A streaming writer leaves the size unknown. The child elements then follow the header.
    return size_end if size == unknown_size else size_end + size
