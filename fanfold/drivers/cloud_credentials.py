"""AWS's and Google's own ways of finding credentials, through their own libraries."""

from __future__ import annotations

from typing import Any

from fanfold.core.errors import DriverError
from fanfold.drivers.credentials import Credentials, Token, without_tokens
from fanfold.drivers.vendors import need_extra


def _not_had(whose: str, cause: object, advice: str, *, passing: bool) -> DriverError:
    message = f"{whose} credentials could not be had: {without_tokens(cause)}. {advice}"
    return DriverError(message, fault="unreachable" if passing else "account", kind="connection" if passing else "key")


class AwsCredentials(Credentials):
    source = "your AWS credentials"
    _ADVICE = "Log in with the AWS CLI, or set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK."

    def __init__(self, region: str) -> None:
        need_extra("aws", "Bedrock without a key", "botocore")
        super().__init__()
        self._region = region
        self._found: Any = None

    def fetch(self, *, anew: bool) -> Token:
        import botocore.session
        from botocore import exceptions

        try:
            # A new session also reads the credentials file again, which some logins rewrite every hour.
            if anew or self._found is None:
                self._found = botocore.session.Session().get_credentials()
            if self._found is None:
                raise exceptions.NoCredentialsError
            frozen = self._found.get_frozen_credentials()
        # botocore raises the last three if a `credential_process` is missing, prints no JSON or gives what has expired.
        except (exceptions.BotoCoreError, exceptions.ClientError, OSError, ValueError, RuntimeError) as error:
            status = getattr(error, "response", None) or {}
            passing = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError) or (
                status.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500
            )
            raise _not_had("AWS", error, self._ADVICE, passing=passing) from None
        return Token((frozen.access_key, frozen.secret_key, frozen.token or ""), {})

    def headers(self, token: Token, method: str, url: str, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import ReadOnlyCredentials

        request = AWSRequest(method, url, data=body)
        SigV4Auth(ReadOnlyCredentials(*token.secrets), "bedrock", self._region).add_auth(request)
        return dict(request.headers.items())


class GoogleCredentials(Credentials):
    source = "Google's application default credentials"
    _ADVICE = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."

    def __init__(self) -> None:
        need_extra("google", "Vertex without a key", "google.auth", "requests")
        super().__init__()
        self._found: Any = None

    def fetch(self, *, anew: bool) -> Token:
        import google.auth
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        try:
            if anew or self._found is None:
                self._found, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
            if not self._found.valid:
                self._found.refresh(Request())
        except (exceptions.GoogleAuthError, OSError, ValueError) as error:
            passing = isinstance(error, exceptions.TransportError) or getattr(error, "retryable", False)
            raise _not_had("Google's", error, self._ADVICE, passing=passing) from None
        headers: dict[str, str] = {}
        self._found.apply(headers)
        return Token((self._found.token,), headers)
