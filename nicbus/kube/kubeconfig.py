"""From kubeconfig files to a Configuration, by kubectl's rules. A pod never imports this."""

import base64
import binascii
import os
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from nicbus.kube import configuration, exec_plugin, kubeconfig_files, oidc
from nicbus.kube.configuration import Configuration, Login, Unusable, bearer, read_file
from nicbus.kube.kubeconfig_files import Cluster, Context, Entry, Merged, User


def choose(flag: str | None, context: str) -> str:
    """The files that kubectl would read. Empty where it would use the pod's service account."""
    if flag:
        return flag
    usual = kubeconfig_files.usual()
    if configuration.is_in_a_pod() and not context:
        try:
            merged = Merged(kubeconfig_files.paths_in(usual + os.pathsep))
        except Unusable:
            return usual  # Reading it again reports the fault.
        if not merged.current_context:
            return ""
    return usual


async def load(kubeconfig: str, context_name: str = "") -> Configuration:
    """Raises Unusable. It may run the user's exec plugin, which may prompt."""
    paths = kubeconfig_files.paths_in(kubeconfig)
    merged = Merged(paths)
    context = _context(merged, context_name, has_files=bool(paths))
    if not (cluster := merged.clusters.get(context.cluster)) or not cluster.value.server:
        raise Unusable(f"it has no server for the cluster {context.cluster!r}")
    user = merged.users.get(context.user) or Entry(User(), cluster.file)
    server = cluster.value.server.partition("?")[0].rstrip("/")
    plain = Configuration(
        host=server if "://" in server else f"http://{server}",
        namespace=context.namespace or configuration.pods_namespace(),
        proxy=cluster.value.proxy_url,
        impersonation=_impersonation(user.value),
        files=tuple(kubeconfig.split(os.pathsep)),
    )
    if not plain.host.startswith(("https://", "http://")):
        raise Unusable(f"the server is {server!r}, not an https:// address")
    if plain.host.startswith("http:"):
        return plain  # Nothing secret is sent in the clear.
    secure = _with_tls(plain, cluster, user)
    return replace(secure, login=await _login(context.user, user, cluster.value, secure))


def _context(merged: Merged, named: str, *, has_files: bool) -> Context:
    if not has_files:
        raise Unusable("none of these files exists")
    if not (name := named or merged.current_context):
        raise Unusable("it has no current-context: set one, or give --context")
    if name not in merged.contexts:
        known = ", ".join(sorted(merged.contexts)[:10]) or "none"
        raise Unusable(f"it has no context {name!r}; it has {known}")
    return merged.contexts[name].value


def _with_tls(plain: Configuration, cluster: Entry[Cluster], user: Entry[User]) -> Configuration:
    named = [
        (cluster.path, cluster.value.certificate_authority),
        (user.path, user.value.client_certificate),
        (user.path, user.value.client_key),
    ]
    return replace(
        plain,
        ca=_data_or_file(cluster, "certificate_authority"),
        verifies_server=not cluster.value.insecure_skip_tls_verify,
        server_name=cluster.value.tls_server_name,
        files=(*plain.files, *(locate(name) for locate, name in named if name)),
    )


def _data_or_file(entry: Entry[Any], field: str) -> bytes:
    if data := getattr(entry.value, f"{field}_data"):
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except (binascii.Error, ValueError):
            raise Unusable(f"{field.replace('_', '-')}-data is not base64") from None
    name = getattr(entry.value, field)
    return read_file(entry.path(name)) if name else b""


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        headers += ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
    if not user.as_user:
        if headers:
            raise Unusable("its user has as-uid, as-groups or as-user-extra, but no `as`")
        return ()
    headers.insert(0, ("Impersonate-User", user.as_user))
    if not all(value.isprintable() for _, value in headers):
        raise Unusable("a name that its user acts as does not fit in a header")
    return tuple(headers)


async def _login(name: str, entry: Entry[User], cluster: Cluster, secure: Configuration) -> Login:
    user = entry.value
    certificate = _data_or_file(entry, "client_certificate")
    if certificate:
        if not (key := _data_or_file(entry, "client_key")):
            raise Unusable(f"the user {name!r} has a client certificate, but no key")
        certificate += b"\n" + key
    authorization = _static_authorization(name, entry)
    if user.exec and user.auth_provider:
        raise Unusable(f"the user {name!r} has both exec and auth-provider")
    if user.exec and not (authorization or certificate):
        return await exec_plugin.run(entry, cluster, secure.ca)
    if user.auth_provider and not authorization:
        return replace(await oidc.login(name, entry), certificate=certificate)
    return Login(authorization, certificate)


def _static_authorization(name: str, entry: Entry[User]) -> str:
    """A token's file goes before a token in the kubeconfig, which stands in if it is unreadable."""
    user, token = entry.value, entry.value.token
    if user.token_file:
        try:
            token = read_file(entry.path(user.token_file)).decode(errors="replace").strip() or token
        except Unusable:
            if not token:
                raise
    if not (user.username or user.password):
        return bearer(token)
    if token:
        raise Unusable(f"the user {name!r} has both a token and a password")
    return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
