"""A certificate for the store, and the trust in it that every process of a benchmark has."""

from functools import cache
from pathlib import Path

from loadtests.harness.workload import DATA

AUTHORITY = DATA / ".tls" / "authority.pem"
# Engines and SDKs each look in one of these.
TRUST = dict.fromkeys(("SSL_CERT_FILE", "AWS_CA_BUNDLE", "CURL_CA_BUNDLE"), str(AUTHORITY)) | {
    "SSL_CERT_DIR": str(AUTHORITY.with_name("none"))
}


@cache
def certificate() -> Path:
    """The store's key, certificate and CA, in one file."""
    path = AUTHORITY.with_name("store.pem")
    if not path.exists():
        import trustme

        Path(TRUST["SSL_CERT_DIR"]).mkdir(parents=True, exist_ok=True)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(AUTHORITY)
        chain = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        path.write_bytes(chain.bytes() + authority.cert_pem.bytes())
    return path
