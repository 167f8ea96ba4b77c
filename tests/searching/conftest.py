import os
import pwd
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def postgres():
    """A real server, which listens only on a socket in its own folder."""
    folder = os.environ.get("TFFAIR_POSTGRES")
    if not folder:
        pytest.skip("TFFAIR_POSTGRES does not name the folder of PostgreSQL's programs, with pgvector")
    home = Path(tempfile.mkdtemp(prefix="pg"))
    user = None
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        user = pwd.getpwnam("nobody").pw_uid
        os.chown(home, user, -1)

    def run(program, *arguments):
        command = [Path(folder, program), "--pgdata", home / "data", *arguments]
        subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

    run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--encoding=UTF8")
    run("pg_ctl", "--log", home / "log", "--options", f"-c listen_addresses= -k {home}", "start")
    yield f"postgresql://tester@/postgres?host={home}"
    run("pg_ctl", "--mode=immediate", "stop")
    shutil.rmtree(home)


@pytest.fixture(params=["faiss", "pgvector"])
def where(request, tmp_path):
    """The flags that name a new gallery."""
    if request.param == "faiss":
        return {"gallery": tmp_path / "gallery"}
    return {"gallery": request.getfixturevalue("postgres"), "table": f"Of_{uuid.uuid4().hex}"}
