"""AWS's Signature Version 4, worked out from its specification."""

import hashlib
import hmac
import re
from urllib.parse import quote

REGION = "eu-west-1"
SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/([^,]+), SignedHeaders=([^,]+), Signature=([0-9a-f]+)")


def aws_secret(access_key):
    return f"secret-{hashlib.sha256(access_key.encode()).hexdigest()[:30]}"


def is_well_signed(request, body):
    headers = request.headers
    if not (signed := SIGNED.fullmatch(headers.get("authorization", ""))):
        return False
    access_key, scope, names, signature = signed.groups()
    moment = headers.get("x-amz-date", "")
    needed = {"host", *(name.lower() for name in headers if name.lower().startswith("x-amz-"))}
    if scope != f"{moment[:8]}/{REGION}/bedrock/aws4_request" or not needed <= set(names.split(";")):
        return False
    path, _, query = request.raw_path.partition("?")
    lines = "".join(f"{name}:{headers.get(name, '').strip()}\n" for name in names.split(";"))
    canonical = "\n".join([request.method, quote(path), query, lines, names, hashlib.sha256(body).hexdigest()])
    key = f"AWS4{aws_secret(access_key)}".encode()
    for step in scope.split("/"):
        key = hmac.digest(key, step.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    return hmac.digest(key, text.encode(), "sha256").hex() == signature
