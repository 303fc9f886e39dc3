"""How an object is named, inside the sidecar and on the wire."""

from typing import NamedTuple
from urllib.parse import quote

Headers = tuple[tuple[str, str], ...]


class Name(NamedTuple):
    """One cacheable object. The key is decoded text; an empty `version_id` means the current version."""

    bucket: str
    key: str
    version_id: str = ""

    @property
    def path(self) -> str:
        """The key as it goes on the wire, with its leading slash and never normalised."""
        return "/" + quote(self.key, safe="/")

    @property
    def query(self) -> str:
        return "versionId=" + quote(self.version_id, safe="") if self.version_id else ""
