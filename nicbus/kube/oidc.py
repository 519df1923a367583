"""A kubeconfig's `auth-provider: oidc`, the only such provider that kubectl still has."""

import base64
import json
import os
import ssl
import tempfile
import time

import aiohttp
import yaml

from nicbus.base import tls
from nicbus.kube.configuration import Login, Unusable, read_file
from nicbus.kube.kubeconfig_files import Entry, User, read_yaml

_EARLY_S, _TIMEOUT_S = 10, 30


async def login(name: str, user: Entry[User]) -> Login:
    """The user's ID token, renewed first if it has run out. Raises Unusable."""
    provider = user.value.auth_provider
    assert provider is not None
    if provider.name != "oidc":
        raise Unusable(f"the auth-provider {provider.name!r} is gone: use its exec plugin")
    token = provider.config.get("id-token", "")
    if _good_until(token) < time.time():
        tokens = await _renew(provider.config)
        _save(user.file, name, tokens)
        token = tokens["id-token"]
    return Login.issued(token, until=_good_until(token))


def _good_until(token: str) -> float:
    try:
        return (
            float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
            - _EARLY_S
        )
    except (ValueError, LookupError, TypeError):
        return 0


async def _renew(config: dict[str, str]) -> dict[str, str]:
    issuer, refresh_token = config.get("idp-issuer-url", ""), config.get("refresh-token")
    if not (issuer and refresh_token):
        raise Unusable("its id-token has run out, and it has no refresh-token: log in again")
    form = {
        "grant_type": "refresh_token",
        "refresh_token": refresh_token,
        "client_id": config.get("client-id", ""),
        "client_secret": config.get("client-secret", ""),
    }
    try:
        context, timeout = _issuers_tls(config), aiohttp.ClientTimeout(_TIMEOUT_S)
        async with aiohttp.ClientSession(
            timeout=timeout, raise_for_status=True, trust_env=True
        ) as session:
            discovery = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
            async with session.get(discovery, ssl=context) as answer:
                endpoint = json.loads(await answer.read())["token_endpoint"]
            async with session.post(endpoint, data=form, ssl=context) as answer:
                issued = json.loads(await answer.read())
        renewed = str(issued.get("refresh_token") or refresh_token)
        return {"id-token": str(issued["id_token"]), "refresh-token": renewed}
    except (
        aiohttp.ClientError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        cause = str(error) or type(error).__name__
        raise Unusable(f"{issuer} did not renew its id-token: {cause}") from None


def _issuers_tls(config: dict[str, str]) -> ssl.SSLContext:
    ca = base64.b64decode(config.get("idp-certificate-authority-data", ""))
    if not ca and (path := config.get("idp-certificate-authority")):
        ca = read_file(path)
    return tls.client_context(ca_data=ca)


def _save(path: str, name: str, tokens: dict[str, str]) -> None:
    """An issuer may take each refresh token only once, so kubectl must find the new one."""
    content, target = read_yaml(path), os.path.realpath(path)
    for entry in content["users"]:
        if entry.get("name") == name:
            entry["user"]["auth-provider"]["config"] |= tokens
    try:
        with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(target), delete=False) as file:
            yaml.safe_dump(content, file, sort_keys=False)
        os.replace(file.name, target)
    except OSError as error:
        raise Unusable(f"its renewed tokens can't be saved in {path}: {error.strerror}") from None
