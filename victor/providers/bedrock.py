"""Amazon Bedrock."""

import re
from typing import Any

from victor.providers.base import (
    COMMON_IMAGES,
    NO_KEY,
    TIMEOUT,
    Block,
    ErrorReport,
    Options,
    Provider,
    is_from,
    with_defaults,
)
from victor.text import text_ref

_STATUSES = {
    "throttlingexception": 429,
    "modelnotreadyexception": 429,
    "internalserverexception": 500,
    "modelstreamerrorexception": 500,
    "modeltimeoutexception": 504,
    "serviceunavailableexception": 503,
}
"""By code, since an error inside a stream has no status."""
_CACHING = re.compile(r"amazon\.nova|claude-(?!v\d|instant|3-(haiku|sonnet|opus)|3-5-sonnet)")
"""Other models refuse a request that has a cache point."""


class Bedrock(Provider):
    prefixes = ("bedrock_converse", "bedrock")
    model_types = "^amazon_bedrock"
    extra = "bedrock"
    hosts = r"([\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d(\.vpce)?\.amazonaws\.com"
    price_list = "aws"
    media_types = (
        f"{COMMON_IMAGES}|video/.+|text/.+|application/(pdf|msword|vnd\\.(ms-excel|openxml.+))"
    )
    largest_image = 5 * 10**6
    takes_links = False

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        # The older of the two clients ignores `base_url`, and would call AWS in its place.
        settings = {"endpoint_url" if k == "base_url" else k: v for k, v in options.items()}
        if options.get("config"):
            return settings  # Either default would override what a botocore `config` says.
        return with_defaults(settings, max_retries=0, timeout=TIMEOUT)

    def without_ambient_keys(self, options: Options) -> dict[str, Any]:
        """botocore prefers a token in the environment unless the way to sign is set in code."""
        from botocore.config import Config  # type: ignore[import-untyped]

        if options.get("api_key") or options.get("bedrock_api_key"):
            unset = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
            return {**dict.fromkeys(unset), **options}
        signed = Config(signature_version="v4")
        return {
            "api_key": "",
            "aws_access_key_id": NO_KEY,
            "aws_secret_access_key": NO_KEY,
            "aws_session_token": None,
            **options,
            "config": options["config"].merge(signed) if options.get("config") else signed,
        }

    def caches(self, model: Any) -> bool:
        """The client places the cache points, around any of the user's own."""
        return _CACHING.search(model.base_model_id or model.model_id) is not None

    def read_error(self, error: BaseException) -> ErrorReport | None:
        response = getattr(error, "response", None)
        if not is_from(error, "botocore") or not isinstance(response, dict):
            return None
        code = response.get("Error", {}).get("Code", "").lower()
        metadata = response.get("ResponseMetadata", {})
        return ErrorReport(
            status=_STATUSES.get(code, metadata.get("HTTPStatusCode")),
            headers=metadata.get("HTTPHeaders", {}),
            is_quota=code == "servicequotaexceededexception" or "tokens per day" in str(error),
        )

    def attachment(self, original: Block, standard: Block) -> Block:
        """A document needs a name, which may hold no dot and so cannot be its file's."""
        block = super().attachment(original, standard)
        if block["type"] == "file" and "base64" in block:
            return {**block, "name": f"document {text_ref(block['base64'])}"}
        return block
