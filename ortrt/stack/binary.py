"""What a shared library or DLL says of itself. Nothing is loaded."""

import re
import struct
from collections import Counter
from pathlib import Path
from typing import IO, Any

from ortrt.stack.versions import numbers, of_tensorrt

_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_PTX, _MACHINE_CODE = 1, 2
_ONE_ARCHITECTURE = 0x100000
"""Set in the header of code for a target such as sm_90a, which no later GPU runs."""

# `mov $version` into a second or third argument (System V: esi, edx; Windows: edx, r8d), closely
# followed by a call or a jump.
_VERSION_ARGUMENT = re.compile(
    rb"(?:\xbe|\xba|\x41\xb8)(?=(..[\x00-\x03]\x00).{0,16}?(?:\xe8|\xe9|\xff\x15|\xff\x25))", re.S
)


def imports(library: Path | str | IO[bytes]) -> list[str]:
    """The libraries that an ELF or PE file links. Raises ValueError for any other file."""
    if isinstance(library, Path | str):
        with open(library, "rb") as file:
            return imports(file)
    magic = library.read(2)
    library.seek(0)
    return _pe_imports(library) if magic == b"MZ" else _elf_imports(library)


def _elf_imports(file: IO[bytes]) -> list[str]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        segments: Any = ELFFile(file).iter_segments("PT_DYNAMIC")
        return [tag.needed for segment in segments for tag in segment.iter_tags("DT_NEEDED")]
    except (ELFError, AssertionError, OverflowError) as error:
        raise ValueError(f"not a shared library, or a damaged one: {error}") from error


def _pe_imports(file: IO[bytes]) -> list[str]:
    import pefile

    try:
        image = pefile.PE(data=file.read(), fast_load=True)
    except pefile.PEFormatError as error:
        raise ValueError(f"not a DLL, or a damaged one: {error}") from error
    table = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
    image.parse_data_directories([table], import_dllnames_only=True)
    return [entry.dll.decode() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", [])]


def tensorrt_built_against(provider: bytes, major: str | None = None) -> str | None:
    """The version of TensorRT's headers in an x86-64 provider library, such as "10.14.1".

    The headers pass their version as a constant to createInferBuilder_INTERNAL and to each of its
    siblings, so it is the constant of that form which is passed most often. `major`, from the
    soname that the library links, keeps other constants out.
    """
    constants = (int.from_bytes(m[1], "little") for m in _VERSION_ARGUMENT.finditer(provider))
    versions = Counter(filter(None, map(_tensorrt_version, constants)))
    found = (v for v, count in versions.most_common() if count > 1)
    return next((v for v in found if major is None or v.startswith(f"{major}.")), None)


def _tensorrt_version(constant: int) -> str | None:
    major, minor, patch = numbers(version := of_tensorrt(constant))
    plausible = (7 <= major <= 9 or constant >= 100_000) and minor < 30 and patch < 10
    return version if plausible else None


def kernels(library: bytes) -> tuple[list[str], list[str]]:
    """The compute capabilities with machine code, and those with PTX that later GPUs can use."""
    found: dict[int, set[int]] = {_PTX: set(), _MACHINE_CODE: set()}
    at = library.find(_FATBIN)
    while 0 <= at <= len(library) - 16:
        (size,) = struct.unpack_from("<Q", library, at + 8)
        at += 16
        end = min(at + size, len(library))
        while at + 48 <= end:
            kind, header, payload, sm, flags = struct.unpack_from("<H2xIQ12xI8xQ", library, at)
            if kind not in found or header < 48 or at + header + payload > end:
                break
            if kind == _MACHINE_CODE or not flags & _ONE_ARCHITECTURE:
                found[kind].add(sm)
            at += header + payload
        at = library.find(_FATBIN, at)
    machine_code, ptx = (sorted(found[kind]) for kind in (_MACHINE_CODE, _PTX))
    return [f"{sm / 10:.1f}" for sm in machine_code], [f"{sm / 10:.1f}" for sm in ptx]
