"""How an image is named: by its file's path, or as `CONTAINER#KEY` in RecordIO or a pack."""

RECORDS = ".rec"
PACK = ".bin"
PREPARED = "prepare.json"  # It lies beside the folder of crops that `prepare` writes.
MOST_BYTES = 64 * 2**20


def holder(file: str) -> str:
    """The file on disk that holds an image."""
    path, _, key = file.rpartition("#")
    is_in_container = path[-4:].lower() in (RECORDS, PACK) and key.isdecimal() and len(key) < 19
    return path if is_in_container else file
