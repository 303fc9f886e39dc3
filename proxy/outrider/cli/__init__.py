"""The command line. Each command is the function of its name in the file of its name, imported at need."""

import io
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from outrider.config import ConfigError

COMMANDS = {
    "demo": "Scan sample data directly, cold and warm; needs no account.",
    "serve": "Run the sidecar.",
    "run": "Run a command with a sidecar of its own.",
    "doctor": "Check credentials, region, permissions, latency and the disk.",
    "status": "Show what a running sidecar holds, saves and prefetches.",
    "explain": "Show what a query would fetch from a table.",
    "warm": "Load a table into a running sidecar's cache.",
    "evict": "Drop a prefix from a running sidecar's cache.",
}


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("outrider")
    except metadata.PackageNotFoundError:
        return "unknown (not installed)"


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with the integer that the command returns; 1 after a ConfigError; 2 after wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Keys need not fit the terminal's encoding.
    app = App(
        name="outrider",
        help="An S3 sidecar that makes the first scan of a table several times faster.",
        version=_version,
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        result_action="return_value",
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"outrider.cli.{name}:{name}", name=name, help=summary, sort_key=position)
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, ConfigError) as error:
        print("outrider:", *str(error).splitlines(), file=sys.stderr)
        status = 2 if isinstance(error, CycloptsError) else 1
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.stdout = None
        status = 141
    sys.exit(status or 0)
