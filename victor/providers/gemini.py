"""Google's Gemini API."""

import re
from typing import Any

from victor.providers.base import TIMEOUT, ErrorReport, Options, Provider, is_from, with_defaults

_RETRY_DELAY = re.compile(r"""retryDelay['"]: ['"]([\d.]+)s""")


class Gemini(Provider):
    prefixes = ("google_genai",)
    model_types = "^chat-google-generative-ai$"
    extra = "gemini"
    hosts = r"([\w-]*aiplatform|generativelanguage)\.googleapis\.com"
    price_list = "google"
    always_finishes = True
    media_types = "image/(png|jpeg|webp|heic|heif)|application/pdf|(audio|video|text)/.+"
    takes_media_in_results = False

    def settings(self, options: Options, *, context_tokens: int | None) -> dict[str, Any]:
        """This client counts attempts and calls them retries."""
        return with_defaults(options, max_retries=1, timeout=TIMEOUT)

    def without_ambient_keys(self, options: Options) -> dict[str, Any]:
        """For Vertex AI, the client would fetch the machine's own credentials."""
        if options.get("credentials"):
            return dict(options)
        if options.get("vertexai") or options.get("project"):
            raise ValueError("Vertex AI at a custom address needs `credentials` in the options.")
        return {**super().without_ambient_keys(options), "vertexai": False}

    def read_error(self, error: BaseException) -> ErrorReport | None:
        if not is_from(error, "google.genai"):
            return None
        status, details = getattr(error, "code", None), str(getattr(error, "details", ""))
        delay = _RETRY_DELAY.search(details)
        return ErrorReport(
            status=status,
            wait=float(delay[1]) if delay else None,
            # A day's quota comes with a delay of seconds too, after which it is still used up.
            is_quota=status == 429 and "PerDay" in details,
        )
