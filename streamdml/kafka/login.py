"""The logins that kafka-python cannot make from options alone: OAUTHBEARER, and MSK's IAM."""

import base64
import json
import threading
import time
import urllib.request
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit

from streamdml.errors import InputError, StreamError
from streamdml.kafka.internals import TokenProvider

_TIMEOUT_SECONDS = 10
_RENEWED_AT = 0.8  # of a token's life
_NEEDED = "sasl_oauth_token_url", "sasl_oauth_client_id", "sasl_oauth_client_secret"
OAUTH_OPTIONS = *_NEEDED, "sasl_oauth_scope", "sasl_oauth_extensions"


def with_login(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with all that their mechanism needs, or say at once what is missing."""
    mechanism = options.get("sasl_mechanism")
    if mechanism == "AWS_MSK_IAM":
        _require_aws(options)
    if mechanism != "OAUTHBEARER" or "sasl_oauth_token_provider" in options:
        return options
    if missing := [name for name in _NEEDED if name not in options]:
        raise InputError(f"OAUTHBEARER needs {', '.join(missing)}")
    provider = ClientCredentials(options)
    try:
        provider.token()
    except OSError as error:
        raise StreamError(str(error)) from None
    return options | {"sasl_oauth_token_provider": provider}


class ClientCredentials(TokenProvider):
    """A provider of tokens by OAuth's client credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, options: dict[str, Any]) -> None:
        url, *login = (options[name] for name in _NEEDED)
        if not url.startswith(("http://", "https://")) or "@" in urlsplit(url).netloc:
            raise InputError("sasl_oauth_token_url must be an http or https URL with no password")
        pairs = [each.partition("=") for each in options.get(OAUTH_OPTIONS[-1], "").split(",")]
        self._extensions = {name.strip(): value.strip() for name, _, value in pairs if name}
        form = {"grant_type": "client_credentials", "scope": options.get("sasl_oauth_scope")}
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        self._request = urllib.request.Request(url, body)
        basic = base64.b64encode(":".join(map(quote_plus, login)).encode()).decode()
        self._request.add_unredirected_header("Authorization", f"Basic {basic}")
        self._token, self._renew_at, self._lock = "", 0.0, threading.Lock()

    def token(self) -> str:
        """Return a token. `OSError` is worth a retry, and `StreamError` is not."""
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._token, life = self._fetched()
                self._renew_at = time.monotonic() + _RENEWED_AT * life
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _fetched(self) -> tuple[str, float]:
        where = f"the token endpoint {self._request.full_url}"
        try:
            with urllib.request.urlopen(self._request, timeout=_TIMEOUT_SECONDS) as answer:
                fields = json.load(answer)
            return str(fields["access_token"]), float(fields.get("expires_in", 60))
        except HTTPError as error:
            error.close()
            kind = OSError if error.code >= 500 or error.code == 429 else StreamError
            raise kind(f"{where} gives no token for these credentials: HTTP {error.code}") from None
        except OSError as error:
            raise OSError(f"cannot reach {where}: {error}") from None
        except (KeyError, TypeError, ValueError):
            raise StreamError(f"{where} answers with no access_token") from None


def _require_aws(options: dict[str, Any]) -> None:
    if options.get("security_protocol") != "SASL_SSL":
        raise InputError("AWS_MSK_IAM needs the security_protocol SASL_SSL")
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session
    except ImportError:
        raise InputError('AWS_MSK_IAM needs botocore, as in pip install ".[msk]"') from None
    try:
        if not Session().get_config_variable("region"):
            raise InputError("AWS_MSK_IAM needs a region: set AWS_DEFAULT_REGION")
        if Session().get_credentials() is None:
            raise InputError("AWS_MSK_IAM needs AWS credentials, and botocore finds none")
    except (BotoCoreError, ClientError) as error:
        raise InputError(f"AWS_MSK_IAM cannot get its credentials: {error}") from None
