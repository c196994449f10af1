"""The command that opens the labelling page. It does not start Prefect."""

import os
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from labelwise.cli.options import PEOPLE, StudyPath, with_options


@with_options({"show": PEOPLE["show"]})
def open_page(
    study: StudyPath,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="P", help="By default, a free one.")
    ] = 0,
    pictures: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where pictures lie; by default, beside the pool."),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    **options: Any,
) -> None:
    """Label rows on a page in your browser, until Ctrl-C."""
    from labelwise.tasks.page.desk import Desk
    from labelwise.tasks.page.server import serve_page

    desk = Desk(study, options["show"] or (), pictures)

    def announce(address: str) -> None:
        print(f"Label at {address}\nPictures come from {desk.pictures}. Ctrl-C stops.", flush=True)
        # With no display, the browser would be one that takes over the terminal.
        has_display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if browser and has_display and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with suppress(KeyboardInterrupt):
        serve_page(desk, port, announce)
