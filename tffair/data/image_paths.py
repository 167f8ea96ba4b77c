"""How an image is named: by its file's path, or as `CONTAINER#KEY` in RecordIO or a pack."""

RECORDS = ".rec"
PACK = ".bin"
PREPARED = "prepare.json"  # It lies beside the folder of crops that `prepare` writes.
MOST_BYTES = 64 * 2**20  # Of one image's file. A choice, well above a camera's JPEG.
IMAGE_SUFFIX = r"\.(?i:avif|bmp|gif|hei[cf]|hif|jfif|jpe?g|p[gnp]m|png|tiff?|webp)"
IMAGE_NAME = rf".+{IMAGE_SUFFIX}"
_MOST_KEY_DIGITS = 18  # So that a key fits in an int64.


def holder(file: str) -> str:
    """The file on disk that holds an image."""
    path, _, key = file.rpartition("#")
    is_in_container = (
        path[-4:].lower() in (RECORDS, PACK) and key.isdecimal() and len(key) <= _MOST_KEY_DIGITS
    )
    return path if is_in_container else file
