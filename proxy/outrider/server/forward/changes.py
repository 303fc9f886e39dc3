"""Passes what forwarded requests reveal to the catalog and to prefetch."""

import time
from collections.abc import Callable
from typing import Protocol

from outrider.cache.catalog import Catalog
from outrider.cache.listings import Listings
from outrider.s3.listings import Page
from outrider.s3.requests import S3Request


class ChangeListener(Protocol):
    """Hears of what passes through that bears on cached objects, before the client can."""

    def write_began(self, bucket: str, key: str) -> None: ...

    def write_ended(self, bucket: str, key: str, certain: bool) -> None:
        """`certain` is False if the write may yet take effect."""

    def bucket_changed(self, bucket: str) -> None: ...

    def listed(self, page: Page, sent: float, request: S3Request) -> None: ...


class CatalogUpdater:
    def __init__(
        self, catalog: Catalog, listings: Listings, on_listing: Callable[[Page, S3Request], None] | None
    ) -> None:
        self._catalog = catalog
        self._listings = listings
        self._on_listing = on_listing

    def write_began(self, bucket: str, key: str) -> None:
        self._catalog.write_began(bucket, key)
        self._listings.write_began(bucket, key)

    def write_ended(self, bucket: str, key: str, certain: bool) -> None:
        self._catalog.write_ended(bucket, key, certain, time.monotonic())
        self._listings.write_ended(bucket, time.monotonic())

    def bucket_changed(self, bucket: str) -> None:
        self._catalog.drop_prefix(bucket, "", time.monotonic())
        self._listings.drop(bucket, "", time.monotonic())

    def listed(self, page: Page, sent: float, request: S3Request) -> None:
        self._catalog.listed(page, sent)
        if self._on_listing is not None:
            self._on_listing(page, request)
