"""Databases that evaluate an expression on some rows."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def table(types):
    columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
    return f"CREATE TEMPORARY TABLE cases (position INTEGER, {columns})"


@pytest.fixture(scope="session")
def sqlite():
    def select(expression, types, *columns):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(table(types))
            rows = zip(range(len(columns[0])), *columns, strict=True)
            database.executemany(f"INSERT INTO cases VALUES (?{', ?' * len(columns)})", rows)
            query = f"SELECT {expression} FROM cases ORDER BY position"
            return [value for (value,) in database.execute(query)]

    return select


def postgres_programs():
    """Return the folder of the server's programs, which Debian keeps off the path."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    for initdb in filter(None, found):
        return Path(initdb).resolve().parent
    if os.environ.get("PERSUADE_REQUIRE_POSTGRES"):
        pytest.fail("PostgreSQL is required, but initdb was not found")
    pytest.skip("PostgreSQL is not installed")


@pytest.fixture(scope="session")
def postgres():
    """A server of the test's own, which listens only on a socket in its temporary folder."""
    programs = postgres_programs()
    user = {}
    if os.geteuid() == 0:  # the server refuses to run as root
        import pwd

        nobody = pwd.getpwnam("nobody")
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    # Variables such as PGHOSTADDR would send the client to some other server.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    env["PGCLIENTENCODING"] = "UTF8"

    # pytest's own folders are closed to other users, and too long for the name of a socket.
    with tempfile.TemporaryDirectory(prefix="pg") as folder:

        def run(program, *arguments, script=None):
            command = [programs / program, *arguments]
            settings = {"cwd": folder, "env": env, "encoding": "utf-8", "timeout": 120, **user}
            done = subprocess.run(command, input=script, capture_output=True, **settings)
            assert done.returncode == 0, done.stderr
            return done.stdout

        def select(expression, types, *columns):
            rows = zip(range(len(columns[0])), *columns, strict=True)
            lines = ["\t".join(r"\N" if cell is None else str(cell) for cell in r) for r in rows]
            query = f"SELECT {expression} FROM cases ORDER BY position;"
            script = "\n".join([f"{table(types)};", "COPY cases FROM STDIN;", *lines, r"\.", query])
            client = ["-XAtq", "-v", "ON_ERROR_STOP=1", "-h", folder, "-U", "test", "postgres"]
            answers = run("psql", *client, script=script).splitlines()
            return [float(answer) if answer else None for answer in answers]

        if user:
            os.chown(folder, user["user"], user["group"])
        run("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        # The JIT compiler takes minutes over thousands of branches; see `Predictor.to_sql`.
        options = f"-c jit=off -c listen_addresses='' -k '{folder}' -F"
        try:
            run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)
            yield select
        finally:
            if Path(folder, "data", "postmaster.pid").exists():
                run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgres"])
def select(request):
    """Takes an expression, the type of each column by name, and a list of values for each."""
    return request.getfixturevalue(request.param)
