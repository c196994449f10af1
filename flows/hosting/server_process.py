"""The Prefect server's process. `server.py` starts it with a listening socket as standard input.

    python server_process.py temporary|lasting kept|throwaway

It differs from `prefect server start` in that servers which start together take turns to migrate
the database, one that is up to date is not migrated, and queued events are stored before it ends.
"""

import asyncio
import contextlib
import fcntl
import gc
import os
import shutil
import signal
import socket
import sqlite3
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

SQLITE = "sqlite+aiosqlite:///"
UNFINISHED = "unfinished"
CHECKED_BYTES = 32 << 20  # reading more would slow every start
DRAIN_SECONDS = 10.0
CONSUMERS_PER_QUEUE = 2


def prepare_database() -> bool:
    """Bring a SQLite file up to date, unless a note beside it says so. False for other kinds."""
    import prefect
    from prefect.settings import get_current_settings

    secret = get_current_settings().server.database.connection_url
    url = secret.get_secret_value() if secret else ""
    if not url.startswith(SQLITE) or ":memory:" in url or "?" in url:
        return False
    database = Path(url.removeprefix(SQLITE))
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    note = Path(f"{database}.labelwise")
    with note.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A database whose creation was killed would trip the next migration.
        if note.read_text() == UNFINISHED or not database.exists():
            note.write_text(UNFINISHED)
            for suffix in ("", "-wal", "-shm", "-journal"):
                Path(f"{database}{suffix}").unlink(missing_ok=True)
            with contextlib.suppress(Exception):  # Prefect's own, slower way follows
                _create(database)
        if note.read_text() != f"{prefect.__version__} {_revision(database)}":
            from prefect.server.database import provide_database_interface

            asyncio.run(provide_database_interface().create_db())
            note.write_text(f"{prefect.__version__} {_revision(database)}")
    return True


def _create(database: Path) -> None:
    """Run Prefect's migrations in memory, without the async driver that takes most of the time."""
    import sqlalchemy
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory
    from prefect.server.database import orm_models, provide_database_interface

    versions = provide_database_interface().orm.versions_dir
    scripts = ScriptDirectory(versions.parents[1], version_locations=[versions])
    memory = sqlite3.connect(":memory:")
    with sqlalchemy.create_engine("sqlite://", creator=lambda: memory).connect() as connection:
        options = {"target_metadata": orm_models.Base.metadata}
        context = MigrationContext.configure(connection, opts=options)
        with Operations.context(context):
            for script in reversed(list(scripts.walk_revisions())):
                with context.begin_transaction(_per_migration=True):
                    script.module.upgrade()
        context.stamp(scripts, "head")
        connection.commit()
        with contextlib.closing(sqlite3.connect(database)) as file:
            memory.backup(file)


def _revision(database: Path) -> str | None:
    """The schema's version. Asking for it fails on a file that is damaged or read-only."""
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection:
        if not os.access(database, os.W_OK):
            raise PermissionError(f"{database} is read-only")
        small = database.stat().st_size < CHECKED_BYTES
        if small and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError(f"{database} is damaged")
        known = "SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"
        if not connection.execute(known).fetchone():
            return None
        return str(connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0])


async def _drain_events() -> None:
    """Wait for the queues that task records pass through, which Prefect drops when it stops."""
    from prefect.server.utilities.messaging.memory import Topic

    def busy() -> bool:
        queues: list[Any] = [each._queue for each in Topic.by_name("events")._subscriptions]
        return any(q.qsize() or len(q._getters) < CONSUMERS_PER_QUEUE for q in queues)

    deadline = time.monotonic() + DRAIN_SECONDS
    try:
        while busy() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
    except AttributeError:  # the queues are private, and may change
        await asyncio.sleep(2)


def serve(listener: socket.socket, *, temporary: bool) -> None:
    gc.disable()  # start-up makes a great many objects and little garbage
    migrated = prepare_database()  # before the slow imports, so that a bad one is known early
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import temporary_settings

    with temporary_settings({"server.database.migrate_on_start": not migrated}):
        app = create_app(ephemeral=temporary)
        services = app.router.lifespan_context

        @contextlib.asynccontextmanager
        async def lifespan(app: Any) -> AsyncIterator[None]:
            async with services(app):
                gc.freeze()
                gc.enable()
                yield
                await _drain_events()

        app.router.lifespan_context = lifespan
        config = uvicorn.Config(
            app,
            log_level="error",
            lifespan="on",
            timeout_keep_alive=60,
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(config).run(sockets=[listener])


def main(lifetime: str, storage: str) -> None:
    throwaway = tempfile.mkdtemp(prefix="labelwise-prefect-") if storage == "throwaway" else None
    if throwaway:
        os.environ["PREFECT_HOME"] = throwaway
        os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"{SQLITE}{throwaway}/prefect.db"
        os.environ.pop("PREFECT_API_DATABASE_CONNECTION_URL", None)
    home = os.environ.get("PREFECT_HOME")
    if home:  # by default the UI is copied into site-packages
        os.environ.setdefault("PREFECT_SERVER_UI_STATIC_DIRECTORY", str(Path(home, "ui")))

    def leave(status: int) -> None:
        if throwaway:
            shutil.rmtree(throwaway, ignore_errors=True)
        os._exit(status)  # tearing down the interpreter would only keep the user waiting

    # While it serves, uvicorn takes the signal, and passes it on when it has shut down.
    signal.signal(signal.SIGTERM, lambda *_: leave(0))
    try:
        serve(socket.socket(fileno=os.dup(0)), temporary=lifetime == "temporary")
    except Exception as error:
        print(f"{type(error).__name__}: {error}".splitlines()[0], file=sys.stderr, flush=True)
    finally:
        leave(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
