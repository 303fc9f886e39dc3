"""Where a bucket's requests go: AWS by region, or one S3-compatible endpoint."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from botocore.configprovider import ConfiguredEndpointProvider

from outrider.config import ConfigError, Settings
from outrider.config.values import REGION

_AWS_URL = re.compile(r"https://s3(?:\.([a-z]{2}(?:-[a-z]+)+-[0-9]+))?\.amazonaws\.com(?:\.cn)?/?")
# Only one DNS label matches AWS's wildcard certificate. Dotted and legacy names go in the path.
_LABEL = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")


class Route(NamedTuple):
    tls: bool
    host: str
    port: int
    authority: str  # the Host header
    base: str  # what comes before the key's path
    region: str


class Endpoints:
    def __init__(self, settings: Settings, session: Any) -> None:
        self.source = "--upstream"
        url = settings.upstream
        if url is None and not session.get_config_variable("ignore_configured_endpoint_urls"):
            self.source = "AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or the profile's endpoint_url"
            url = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
        named = _AWS_URL.fullmatch(url or "")
        self.default_region: str = (
            settings.region
            or (named and named[1])
            or os.environ.get("AWS_REGION")
            or session.get_config_variable("region")
            or "us-east-1"
        )
        if not REGION.fullmatch(self.default_region):
            raise ConfigError(f"{self.default_region!r} is not a region: set --region, such as us-east-1")
        self.fixed = self._parse(url) if url and not named else None
        if url and self.fixed:
            self.identity = (
                f"{'https' if self.fixed.tls else 'http'}://{self.fixed.authority}{self.fixed.base}"
            )
        else:
            self._partitions = session.get_data("partitions")["partitions"]
            # Bucket names are unique within a partition, whatever the region.
            self.identity = self._partition(self.default_region)["id"]

    def route(self, bucket: str, region: str) -> Route:
        in_path = f"/{quote(bucket)}" if bucket else ""
        if self.fixed:
            return self.fixed._replace(base=self.fixed.base + in_path, region=region)
        host = f"s3.{region}.{self._partition(region)['outputs']['dnsSuffix']}"
        if _LABEL.fullmatch(bucket):
            host, in_path = f"{bucket}.{host}", ""
        return Route(True, host, 443, host, in_path, region)

    def _partition(self, region: str) -> Any:
        matching = (entry for entry in self._partitions if re.match(entry["regionRegex"], region))
        return next(matching, self._partitions[0])

    def _parse(self, url: str) -> Route:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or parts.scheme not in ("http", "https") or parts.query or "@" in parts.netloc:
            raise ConfigError(f"{self.source} must be a URL like https://host:9000, with no user or query")
        tls = parts.scheme == "https"
        usual = 443 if tls else 80
        authority = f"[{host}]" if ":" in host else host
        if port and port != usual:
            authority += f":{port}"
        return Route(tls, host, port or usual, authority, parts.path.rstrip("/"), self.default_region)
