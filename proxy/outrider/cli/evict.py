"""`outrider evict`: remove a prefix from a running sidecar's cache."""

from outrider.cli.options import AdminFlags
from outrider.config import format_size


def evict(prefix: str, /, *, admin: AdminFlags = AdminFlags()) -> None:
    """Remove every key under a prefix from RAM and disk. The store is not touched.

    Parameters
    ----------
    prefix
        Like s3://bucket/folder/. It is matched as text: without the last slash it also takes folder2/.
    """
    answer = admin.client().call("DELETE", "/v1/cache", query={"prefix": prefix})
    print(f"Evicted {format_size(answer['evicted_bytes'])}.")
