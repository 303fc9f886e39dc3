"""Structured logs on standard error: text on a terminal, JSON lines elsewhere.

A healthy sidecar logs its start and its stop. Both formats escape values, so a key cannot forge a line.
"""

import logging
import sys

import structlog
from structlog.typing import Processor

from outrider.config import Settings


def configure(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # Plain tracebacks: the richer kinds print local variables, which may hold credentials.
        structlog.processors.format_exc_info,
    ]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
        )
        if as_text
        else structlog.processors.JSONRenderer(default=str)
    )
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    structlog.configure(
        processors=[*stamps, renderer],
        # The access log is written at info, and asking for it must be enough to see it.
        wrapper_class=structlog.make_filtering_bound_logger(
            min(level, logging.INFO) if settings.access_log else level
        ),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries stay at warning even when we debug: botocore's debug lines hold session tokens.
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)


def silence() -> None:
    """For a command whose own output says all that the components would log."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
