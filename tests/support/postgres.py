"""A PostgreSQL server of the test's own, in a scratch folder."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def programs():
    """The folder with initdb, which Debian keeps off PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).parent


@contextmanager
def serve():
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def call(program, *args):
            command = [programs() / program, "-D", "data", *args]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        call("initdb", "--username=bench", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = f"-p {port} -h 127.0.0.1 -F -c unix_socket_directories="
        call("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            yield f"postgresql://bench:sesame@127.0.0.1:{port}"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")
