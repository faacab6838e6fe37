"""A user's project folder with a database and topics of its own, driven through the real command."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import asyncpg
import psutil

COMMAND = str(Path(sys.executable).with_name("streamapp"))


def until(condition, seconds=60, what=None):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what or condition}."
        time.sleep(0.03)
    return value


def query(url, statement, *arguments):
    async def ask():
        connection = await asyncpg.connect(url, server_settings={"search_path": "streamapp"})
        try:
            return [dict(row) for row in await connection.fetch(statement, *arguments)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:  # so that async tests can call it too
        return thread.submit(asyncio.run, ask()).result()


class Running:
    """A command in the background, in a process group of its own."""

    def __init__(self, command, folder, environment, log):
        self._log = log
        with log.open("wb") as output:
            options = {"stdout": output, "stderr": output, "stdin": subprocess.DEVNULL, "process_group": 0}
            self.process = subprocess.Popen(command, cwd=folder, env=environment, **options)
        self.pid = self.process.pid

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def children(self, role=None):
        found = []
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if role is None or role in child.cmdline():
                    found.append(child)
        return found

    def stop(self, seconds=15):
        self.process.terminate()
        return self.process.wait(seconds)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()


class Project:
    def __init__(self, folder, environment):
        self.folder, self._started = folder, []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAMAPP_")}
        self.environment = inherited | {"AWS_EC2_METADATA_DISABLED": "true"} | environment

    def __truediv__(self, path):
        return self.folder / path

    def write(self, path, content):
        """Appears whole and at once, as a finished upload does."""
        target, temporary = self / path, self / ".writing"
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(content if isinstance(content, bytes) else content.encode())
        return temporary.replace(target)

    def set(self, **settings):
        """Settings through the environment, as in `set(jobs__lease=2)`."""
        self.environment |= {f"STREAMAPP_{name.upper()}": str(value) for name, value in settings.items()}

    def cli(self, *arguments, status=0):
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "text": True}
        done = subprocess.run([COMMAND, *map(str, arguments)], timeout=180, **options)
        assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, status=0):
        lines = self.cli(*arguments, "--json", status=status).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def start(self, *arguments):
        log = self / f".log-{len(self._started)}"
        self._started.append(Running([COMMAND, *map(str, arguments)], self.folder, self.environment, log))
        return self._started[-1]

    def query(self, statement, *arguments):
        try:
            return query(self.environment["STREAMAPP_DATABASE_URL"], statement, *arguments)
        except asyncpg.UndefinedTableError:  # the command has not migrated yet
            return []

    def value(self, statement, *arguments):
        rows = self.query(statement, *arguments)
        return next(iter(rows[0].values())) if rows else None

    def wait_for(self, name, state="COMPLETED", seconds=60):
        """The file's row, once it is in that state."""
        statement = "SELECT * FROM file_status WHERE name = $1 AND state = $2"

        def rows():
            crashed = self._started and all((each.process.poll() or 0) > 0 for each in self._started)
            found = self.query(statement, name, state)
            assert found or not crashed, self._started[-1].output
            return found

        return until(rows, seconds, f"{name} to be {state}")[-1]

    def wait_until_idle(self, seconds=60):
        until(lambda: self.value("SELECT count(*) FROM jobs WHERE state <> 'DEAD'") == 0, seconds, "no jobs")

    def close(self):
        for running in self._started:
            running.kill()
            print(running.output)  # pytest shows it when the test has failed
