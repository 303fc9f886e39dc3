"""Stands between a sidecar and a real store, to log requests and inject the faults of faults.py.

    def test_something(serve, relay, minio, bucket):        # `relay` is a Relay(minio.url) in a thread
        sidecar = serve(relay.url)
        relay.drop(applied=True, method="PUT")
        ...
        assert relay.bytes_sent == 0

Requests pass unchanged, Host included, so the store still checks the sidecar's signature. Bodies are
held whole in memory, and an upload that breaks off never reaches the store.
"""

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tests.support.faults import Answer, FaultyServer, Seen

_PER_HOP = {"connection", "keep-alive", "transfer-encoding", "expect"}


def _end_to_end(headers) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _PER_HOP)


class Relay(FaultyServer):
    def __init__(self, store_url: str, **rest):
        super().__init__(**rest)
        self.store_url = store_url

    async def answer(self, seen: Seen) -> Answer:
        url = URL(self.store_url + seen.target, encoded=True)
        async with self._session.request(
            seen.method, url, headers=_end_to_end(seen.headers), data=seen.body or None, allow_redirects=False
        ) as response:
            return Answer(response.status, _end_to_end(response.headers), await response.read())

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            # MinIO hangs up after some refusals without saying so.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )
        return await super().__aenter__()

    async def __aexit__(self, *_) -> None:
        await super().__aexit__()
        await self._session.close()
