"""The logins that kafka-python cannot make from options alone: OAUTHBEARER, and MSK's IAM."""

import base64
import contextlib
import json
import ssl
import threading
import time
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit

from kafka import errors

from streamdml.errors import InputError, StreamError
from streamdml.kafka.internals import TokenProvider

_TIMEOUT_SECONDS = 10
_RENEWED_AT = 0.8  # of a token's life
_REFUSALS = 400, 401, 403
_PROVIDER = "sasl_oauth_token_provider"
_NEEDED = "sasl_oauth_token_url", "sasl_oauth_client_id", "sasl_oauth_client_secret"
OAUTH_OPTIONS = *_NEEDED, "sasl_oauth_scope", "sasl_oauth_extensions"


def with_login(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with all that their mechanism needs, or say at once what is missing."""
    mechanism = options.get("sasl_mechanism")
    if mechanism == "AWS_MSK_IAM":
        _require_aws(options)
    if mechanism != "OAUTHBEARER":
        return options
    if _PROVIDER in options:
        return options | {_PROVIDER: _Retried(options[_PROVIDER])}
    if missing := [name for name in _NEEDED if name not in options]:
        raise InputError(f"OAUTHBEARER needs {', '.join(missing)}")
    provider = ClientCredentials(options)
    with contextlib.suppress(OSError):  # An outage is waited out on connecting.
        provider.token()
    return options | {_PROVIDER: _Retried(provider)}


def require_token(options: Mapping[str, Any]) -> None:
    """Get any token now, as a client would only report that no broker answers."""
    if _PROVIDER in options:
        options[_PROVIDER].token()


class _Retried(TokenProvider):
    """A provider whose `OSError` is a lost connection, which kafka-python and our loops retry."""

    def __init__(self, provider: Any) -> None:
        if not callable(getattr(provider, "token", None)):
            raise InputError(f"{_PROVIDER} must be one of kafka-python's token providers")
        self._provider = provider

    def token(self) -> Any:
        try:
            return self._provider.token()
        except OSError as error:
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> Any:
        return self._provider.extensions()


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
        # Once it has given a token, the address is right, and a strange answer is a proxy's.
        strange = OSError if self._token else StreamError
        try:
            with urllib.request.urlopen(self._request, timeout=_TIMEOUT_SECONDS) as answer:
                fields = json.load(answer)
            return str(fields["access_token"]), float(fields.get("expires_in", 60))
        except HTTPError as error:
            error.close()
            if error.code in _REFUSALS:
                raise StreamError(
                    f"{where} gives no token for these credentials: HTTP {error.code}"
                ) from None
            kind = OSError if error.code >= 500 or error.code in (408, 429) else strange
            raise kind(f"{where} answers HTTP {error.code}") from None
        except (OSError, HTTPException) as error:
            is_untrusted = isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
            raise (strange if is_untrusted else OSError)(f"cannot reach {where}: {error}") from None
        except (KeyError, TypeError, ValueError):
            raise strange(f"{where} answers with no access_token") from None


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
