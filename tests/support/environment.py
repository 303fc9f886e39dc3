"""An environment in which no test can find a real account, a real endpoint or a proxy.

conftest.py applies it to the test process, so children inherit it. To change it for one child:

    subprocess.run(command, env=environment(AWS_REGION="eu-west-1", AWS_ACCESS_KEY_ID=None))
"""

import os

ACCESS_KEY = "outrider-test"
SECRET_KEY = "outrider-test-secret"
REGION = "us-east-1"

_FOREIGN = ("AWS_", "OUTRIDER_", "MINIO_", "RCLONE_", "S3_", "FSSPEC_", "PYICEBERG_", "BOTO_")
_SETTINGS = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "NO_PROXY": "127.0.0.1,localhost,.localhost,::1",
    "no_proxy": "127.0.0.1,localhost,.localhost,::1",
}


def environment(**changes: str | None) -> dict[str, str]:
    """The scrubbed environment, with these changes. None removes a variable."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    return {name: value for name, value in (kept | _SETTINGS | changes).items() if value is not None}


def scrub() -> None:
    clean = environment()
    for name in os.environ.keys() - clean.keys():
        del os.environ[name]
    os.environ.update(clean)
