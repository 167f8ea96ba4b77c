"""Takes out of an error whatever would name the user or their machine."""

import contextlib
import getpass
import platform
import re
import sys
from pathlib import Path

from tffair.redaction import redact

# An absolute path up to its last part, which is left. A TensorFlow device, such as /job:a/task:0, is no path.
_FOLDERS_OF_A_PATH = re.compile(r"""(?<![\w.:/\\>])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'":]+)+(?=[/\\])""")


def anonymised(text: str, work_folder: str) -> str:
    # These are replaced by name, since they may hold spaces.
    folders = [work_folder, sys.prefix, sys.base_prefix, str(Path(__file__).parents[3])]
    host = platform.node()
    names = {host: "<host>", host.partition(".")[0]: "<host>"}
    with contextlib.suppress(KeyError, OSError, RuntimeError):  # A container's user may have no name or home.
        folders.append(str(Path.home()))
        names[getpass.getuser()] = "<user>"

    for folder in sorted(folders, key=len, reverse=True):
        if Path(folder).name:
            text = re.sub(rf"{re.escape(folder)}(?![\w-])", "/folder", text)
    text = _FOLDERS_OF_A_PATH.sub("...", text)
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text, flags=re.IGNORECASE)
    return redact(text).strip()
