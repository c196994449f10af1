"""Where Prefect keeps its files, and the settings it must find before it is imported."""

import contextlib
import os
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from labelwise.numerics.errors import InputError

# Each entry lists the names of one setting. A user who set any of them keeps that value.
DEFAULTS = {
    ("PREFECT_SERVER_ANALYTICS_ENABLED",): "false",
    ("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY",): "false",
    ("PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS",): "false",
    # Prefect would spend a minute on each request to an API that has gone away.
    ("PREFECT_CLIENT_MAX_RETRIES",): "2",
    # Only the console is silenced, so that run logs still reach the UI. Choosing a log level
    # shows a wish to see them.
    ("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "PREFECT_LOGGING_LEVEL"): "CRITICAL",
    ("PREFECT_INTERNAL_LOGGING_LEVEL", "PREFECT_LOGGING_INTERNAL_LEVEL"): "CRITICAL",
}
LOOPBACK = ("127.0.0.1", "localhost")


def configure_prefect() -> None:
    """Set our defaults in the environment. Call it before importing Prefect; twice is harmless."""
    os.environ.setdefault("DO_NOT_TRACK", "1")  # Prefect looks for this one nowhere else
    chosen = chosen_settings()
    for names, value in DEFAULTS.items():
        if not any(name in chosen for name in names):
            os.environ[names[0]] = value
    if not chosen.get("PREFECT_HOME"):
        if os.access(profiles := _profiles_path(chosen), os.R_OK):  # a new home would hide them
            os.environ["PREFECT_PROFILES_PATH"] = profiles
        home = labelwise_home() / "prefect"
        home.mkdir(mode=0o700, exist_ok=True)
        os.environ["PREFECT_HOME"] = str(home)
    _keep_loopback_from_proxies()


def chosen_settings() -> dict[str, str]:
    """The user's settings from each of Prefect's sources, under their names in the environment.

    Prefect cannot be asked: importing it takes seconds, and already acts on the settings.
    """
    chosen = {
        **dict(_variables(_read("pyproject.toml").get("tool", {}).get("prefect", {}))),
        **dict(_variables(_read("prefect.toml"))),
        **{name.upper(): value for name, value in _read(".env").items() if value is not None},
        **os.environ,
    }
    profiles = _read(_profiles_path(chosen))
    active = os.environ.get("PREFECT_PROFILE") or profiles.get("active")
    profile = profiles.get("profiles", {}).get(active, {})
    return {name: str(value) for name, value in profile.items()} | chosen


def configured_api_url() -> str | None:
    return chosen_settings().get("PREFECT_API_URL") or None


def labelwise_home() -> Path:
    """$LABELWISE_HOME or ~/.labelwise, or a private temporary folder if that is not writable."""
    with contextlib.suppress(OSError, RuntimeError):
        return _writable(Path(os.environ.get("LABELWISE_HOME") or "~/.labelwise").expanduser())
    with contextlib.suppress(OSError):
        spare = _writable(Path(tempfile.gettempdir(), f"labelwise-{os.getuid()}"))
        if spare.lstat().st_uid == os.getuid():  # anyone could have made one of this name
            return spare
    os.environ["LABELWISE_HOME"] = tempfile.mkdtemp(prefix="labelwise-")
    return Path(os.environ["LABELWISE_HOME"])


def _writable(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder.absolute()


def _profiles_path(chosen: Mapping[str, str]) -> str:
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    path = chosen.get("PREFECT_PROFILES_PATH") or f"{home}/profiles.toml"
    return os.path.expanduser(path)  # noqa: PTH111 (Path raises for a user with no home)


def _read(path: str) -> dict[str, Any]:
    try:
        return (
            dotenv_values(path) if path == ".env" else tomllib.loads(Path(path).read_text("utf-8"))
        )
    except OSError:
        return {}
    except ValueError as error:
        raise InputError(f"Prefect reads {path}, which is faulty ({error}). Correct it.") from None


def _variables(table: Mapping[str, Any], prefix: str = "PREFECT") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _variables(value, f"{prefix}_{key.upper()}")
        else:
            yield f"{prefix}_{key.upper()}", str(value)


def _keep_loopback_from_proxies() -> None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if listed != "*":
        hosts = dict.fromkeys([*filter(None, map(str.strip, listed.split(","))), *LOOPBACK])
        os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(hosts)))
