"""The ZIP archive of labels and vocabularies that may follow a model in its file."""

import zipfile
import zlib
from io import BytesIO

from qlab import Error, current_limits

_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError, OSError)


def with_archive(model: bytes, old_content: bytes) -> bytes:
    """Append the archive that followed the old model. Its offsets are written anew."""
    stream = BytesIO(model)
    try:
        if not zipfile.is_zipfile(BytesIO(old_content)):
            return model
        with zipfile.ZipFile(BytesIO(old_content)) as old, zipfile.ZipFile(stream, "a") as new:
            size = sum(member.file_size for member in old.infolist())
            current_limits().check(
                "tensor_bytes", size, "The size in bytes of the unpacked archive"
            )
            for member in {each.filename: each for each in old.infolist()}.values():
                with old.open(member) as packed:
                    new.writestr(member, packed.read(member.file_size))
    except _DAMAGE as problem:
        raise Error(f"The archive at the end of the original file is damaged: {problem}") from None
    return stream.getvalue()
