"""Outrider: an S3 sidecar that makes the first scan of a table several times faster.

Nothing is imported until it is asked for, so the parser process loads only `outrider.formats`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from outrider.launch import RunningSidecar, sidecar

__all__ = ["RunningSidecar", "sidecar"]


def __getattr__(name: str) -> object:
    if name in __all__:
        import importlib

        return getattr(importlib.import_module("outrider.launch"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
