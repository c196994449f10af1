"""Where Prefect keeps its files, and the settings it must find before it is imported."""

import contextlib
import os
import tempfile
import tomllib
from pathlib import Path

# Each entry lists the names of one setting. A user who set any of them keeps that value.
DEFAULTS = {
    ("DO_NOT_TRACK",): "1",
    ("PREFECT_SERVER_ANALYTICS_ENABLED",): "false",
    ("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY",): "false",
    ("PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS",): "false",
    # Only the console is silenced, so that run logs still reach the UI. Choosing a log level
    # shows a wish to see them.
    ("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "PREFECT_LOGGING_LEVEL"): "CRITICAL",
    ("PREFECT_INTERNAL_LOGGING_LEVEL", "PREFECT_LOGGING_INTERNAL_LEVEL"): "CRITICAL",
}
LOOPBACK = ("127.0.0.1", "localhost")


def configure_prefect() -> None:
    """Set our defaults in the environment. Call it before importing Prefect; twice is harmless."""
    profiles = _profiles_path()
    chosen = {**_active_profile(), **os.environ}
    for names, value in DEFAULTS.items():
        if not any(name in chosen for name in names):
            os.environ[names[0]] = value
    if not chosen.get("PREFECT_HOME"):
        if os.access(profiles, os.R_OK):  # moving the home would hide them
            os.environ["PREFECT_PROFILES_PATH"] = str(profiles)
        home = labelwise_home() / "prefect"
        home.mkdir(mode=0o700, exist_ok=True)
        os.environ["PREFECT_HOME"] = str(home)
    _keep_loopback_from_proxies()


def configured_api_url() -> str | None:
    """The API that the user chose, in the environment or in the active Prefect profile."""
    return str({**_active_profile(), **os.environ}.get("PREFECT_API_URL", "")) or None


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


def _profiles_path() -> Path:
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    path = os.environ.get("PREFECT_PROFILES_PATH") or f"{home}/profiles.toml"
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises for a user with no home)


def _active_profile() -> dict[str, object]:
    """Read as Prefect reads it, since asking Prefect would mean importing it first."""
    try:
        content = tomllib.loads(_profiles_path().read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    name = os.environ.get("PREFECT_PROFILE") or content.get("active")
    return dict(content.get("profiles", {}).get(name, {}))


def _keep_loopback_from_proxies() -> None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if listed != "*":
        hosts = dict.fromkeys([*filter(None, map(str.strip, listed.split(","))), *LOOPBACK])
        os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(hosts)))
