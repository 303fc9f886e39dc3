"""Errors in the form that S3 clients expect."""

import re
from html import escape

_CODE = re.compile(rb"<Code>([\w.]{1,80})</Code>")
# XML 1.0 cannot carry these even as references, and a key may hold any of them.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class S3Error(Exception):
    """A refusal or failure that reaches the client as an XML error."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def body(self, resource: str = "") -> bytes:
        where = f"<Resource>{_text(resource)}</Resource>" if resource else ""
        return (
            '<?xml version="1.0" encoding="UTF-8"?>\n'
            f"<Error><Code>{self.code}</Code><Message>{_text(self.message)}</Message>{where}</Error>"
        ).encode()


def error_code(body: bytes) -> str:
    """The code in an origin's error body, or "" if it has none."""
    found = _CODE.search(body, 0, 4096)
    return found[1].decode() if found else ""


def _text(value: str) -> str:
    return escape(_NOT_XML.sub("\ufffd", value), quote=False)
