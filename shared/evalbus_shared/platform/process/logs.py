"""Logs: one JSON object a line, on standard error."""

import logging
import sys

import structlog

_STAMPS: list[structlog.typing.Processor] = [
    structlog.contextvars.merge_contextvars,
    structlog.processors.add_log_level,
    structlog.processors.TimeStamper(fmt="iso"),
    # A plain traceback. structlog's default shows local variables, and a key may be one.
    structlog.processors.format_exc_info,
]
_RENDER = structlog.processors.JSONRenderer()


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[*_STAMPS, _RENDER],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def configure_library_logs() -> None:
    """Give libraries' warnings the same form. Only for a process that is all evalbus's own."""
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(_RENDER, foreign_pre_chain=_STAMPS))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
