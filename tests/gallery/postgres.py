"""A real PostgreSQL server, which listens only on a socket in its own folder."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


class Server:
    def __init__(self, programs, home):
        self.programs, self.home = Path(programs), home
        self.user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # It refuses to run as root.
        os.chown(home, self.user or -1, -1)

    def address(self, role="tester", port=5432):
        return f"postgresql://{role}@/postgres?host={self.home}&port={port}"

    def run(self, program, *arguments):
        command = [self.programs / program, "--pgdata", self.home / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.home, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-c listen_addresses= -c fsync=off -k {self.home}"
        self.run("pg_ctl", "--log", self.home / "log", "--options", options, "start")

    def stop(self):
        self.run("pg_ctl", "--mode=fast", "stop")

    def sql(self, statement):
        import psycopg

        with psycopg.connect(self.address(), autocommit=True) as database:
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def files_of(self, table):
        """The bytes of the table, of its long values and of all their indexes."""
        self.sql("CHECKPOINT")
        paths = self.sql(
            f"""
            WITH tables AS (
                SELECT unnest(ARRAY[oid, reltoastrelid]) oid FROM pg_class WHERE relname = '{table}'
            )
            SELECT pg_relation_filepath(oid) FROM (
                SELECT oid FROM tables UNION SELECT indexrelid FROM pg_index JOIN tables ON oid = indrelid
            ) parts WHERE oid <> 0
            """
        )
        return b"".join((self.home / "data" / path).read_bytes() for (path,) in paths)

    @contextlib.contextmanager
    def behind_pgbouncer(self):
        """Yields an address at which all clients' transactions share one connection."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None:
            pytest.skip("pgbouncer is not installed")
        (self.home / "users").write_text('"tester" ""\n')
        (self.home / "pool.ini").write_text(
            f"[databases]\npostgres = host={self.home}\n"
            f"[pgbouncer]\nlisten_port = 6432\nunix_socket_dir = {self.home}\npool_mode = transaction\n"
            f"default_pool_size = 1\nauth_type = trust\nauth_file = {self.home}/users\n"
        )
        (self.home / ".s.PGSQL.6432").unlink(missing_ok=True)  # A killed one leaves it.
        with subprocess.Popen([program, "--quiet", self.home / "pool.ini"], user=self.user) as pooler:
            try:
                while not (self.home / ".s.PGSQL.6432").exists():
                    assert pooler.poll() is None
                    time.sleep(0.02)
                yield self.address(port=6432)
            finally:
                pooler.kill()


@contextlib.contextmanager
def running_server():
    programs = os.environ.get("TFFAIR_POSTGRES")
    if not programs:
        pytest.skip("TFFAIR_POSTGRES does not name the folder of PostgreSQL's programs, with pgvector")
    with tempfile.TemporaryDirectory(prefix="pg") as home:
        server = Server(programs, Path(home))
        server.run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--encoding=UTF8")
        server.start()
        try:
            yield server
        finally:
            server.stop()
