"""Credentials, region and endpoint, found by botocore exactly as the AWS command line finds them."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from greenflag.storage.errors import StorageError

LOGIN_HELP = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or run `aws sso login`"


@dataclass(frozen=True)
class Access:
    endpoint: str | None
    region: str
    key_id: str | None
    """None when no credentials were found: requests are then anonymous, which suits public buckets."""
    secret: str | None = field(repr=False)
    token: str | None = field(repr=False)


def current_access() -> Access:
    """Cheap enough to call before each request, which is how expiring credentials get renewed."""
    from botocore.exceptions import BotoCoreError, ClientError

    settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_") or item[0] == "HOME")
    try:
        endpoint, region, credentials = _resolve(os.getpid(), settings)
        if credentials is None:
            return Access(endpoint, region, None, None, None)
        frozen = credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError, RuntimeError, OSError) as error:
        raise StorageError(f"Cannot get AWS credentials: {error}", help=LOGIN_HELP) from None
    return Access(endpoint, region, frozen.access_key, frozen.secret_key, frozen.token)


def forget_access() -> None:
    """Look again next time: the user may log in and retry within one notebook."""
    _resolve.cache_clear()


@lru_cache(maxsize=4)
def _resolve(process: int, settings: tuple[tuple[str, str], ...]) -> tuple[str | None, str, Any]:
    from botocore.session import Session

    session = Session()
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    endpoint = (
        os.environ.get("AWS_ENDPOINT_URL_S3")
        or os.environ.get("AWS_ENDPOINT_URL")
        or services.get("s3", {}).get("endpoint_url")
        or profile.get("endpoint_url")
    )
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise StorageError(
            f"The S3 endpoint {endpoint!r} is not a URL.",
            help="start AWS_ENDPOINT_URL with https:// or http://",
        )
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    return endpoint and endpoint.rstrip("/"), region, session.get_credentials()
