"""The engines that exported models run in."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

from support import routes


def _postgres_programs():
    """The folder of initdb and pg_ctl. Debian keeps them off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        if os.environ.get("CYLOGIT_REQUIRE_POSTGRES"):
            pytest.fail("PostgreSQL's server is not installed")
        pytest.skip("PostgreSQL's server is not installed")
    return Path(found).resolve().parent


@pytest.fixture(scope="session")
def postgres():
    """A connection to a new server on loopback, which asks for a password made for this run."""
    import psycopg

    programs, password = _postgres_programs(), secrets.token_hex()
    # The server refuses to run as root. It is not built with the sanitizers that may be preloaded.
    user = "nobody" if os.geteuid() == 0 else None
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        (Path(folder) / "password").write_text(password)
        for path in (folder, Path(folder) / "password") if user else ():
            shutil.chown(path, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, env=environment, check=True, timeout=120)

        run(
            "initdb",
            "-N",
            "-E",
            "UTF8",
            "--no-locale",
            "-U",
            "test",
            "-A",
            "md5",
            "--pwfile=password",
        )
        settings = f"-F -h 127.0.0.1 -p {port} -k '' -c jit=off"
        run("pg_ctl", "-w", "-l", "log", "-o", settings, "start")
        try:
            address = {"host": "127.0.0.1", "port": port, "dbname": "postgres"}
            with psycopg.connect(user="test", password=password, **address) as connection:
                yield connection
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(scope="session")
def spark():
    """A local session. It takes long to start, so only `make test-spark` asks for one."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.host", "127.0.0.1")
    session = builder.config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
    yield session
    session.stop()


ENGINES = ["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.slow)]
ENGINES += ["spark"] * bool(os.environ.get("CYLOGIT_TEST_SPARK"))


@pytest.fixture(params=ENGINES)
def by_sql(request):
    """The route through each SQL engine."""
    route = getattr(routes, f"by_{request.param}")
    has_server = request.param in ("postgres", "spark")
    return partial(route, request.getfixturevalue(request.param)) if has_server else route
