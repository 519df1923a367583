"""From kubeconfig files to a Configuration, by kubectl's rules. A pod never imports this.

kubernetes-asyncio turns one cluster and one user into TLS settings and credentials. What it does
unlike kubectl is done here: merging files, relative paths, `as`, exec plugins and OIDC's renewal.
"""

import os
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from nicbus.kube import configuration, exec_plugin, kubeconfig_files, oidc
from nicbus.kube.configuration import Configuration, Login, Unusable
from nicbus.kube.kubeconfig_files import Cluster, Context, Entry, Merged, User

#: @topic Kubeconfigs
#: Kubeconfigs are read as kubectl reads them. In a pod that has none, its service account and
#: namespace are used.
#:
#: - Of several files, the first that sets `current-context` or has an entry of some name decides
#:   it. Missing and empty files are passed over.
#: - A relative path starts at the folder of the file that has it. That includes an exec plugin's
#:   `command`.
#: - A user may have a token, a token file, a certificate, a password, `as` with groups, UID and
#:   extras, or `auth-provider: oidc`. Renewed OIDC tokens are saved in the file.
#: - An exec plugin may prompt at a terminal, and may ask for `provideClusterInfo`. It runs again
#:   only when its credentials run out or are refused.
#: - A server with no TLS is sent no credentials. A `proxy-url` is always used, whatever the
#:   environment says.
#: - Unlike kubectl, nicbus never asks for a password, and does not read `kuberc`.
#:
#: The services use a changed CA, certificate, key or kubeconfig from their next request on. They
#: read a token again each minute and after a 401. While a file can't be used, the last good one
#: stays in use. A new server address or proxy needs a restart.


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
    server = _server(cluster.value.server)
    impersonation = _impersonation(user.value)
    if server.startswith("http:"):
        user = Entry(User(), user.file)  # Nothing secret is sent in the clear.
    loaded = await _load_one(
        _cluster_fields(cluster) | {"server": server},
        _user_fields(context.user, user),
        context.namespace or configuration.pods_namespace(),
    )
    return replace(
        loaded,
        login=await _login(context.user, user, cluster.value, loaded),
        impersonation=impersonation,
        files=(*kubeconfig.split(os.pathsep), *loaded.files),
    )


def _server(text: str) -> str:
    scheme, _, rest = (text if "://" in text else f"http://{text}").partition("://")
    if scheme.lower() not in ("https", "http"):
        raise Unusable(f"the server's scheme is {scheme!r}: use an https:// address")
    return f"{scheme.lower()}://{rest.partition('?')[0].rstrip('/')}"


async def _load_one(
    cluster: dict[str, object], user: dict[str, str], namespace: str
) -> Configuration:
    from kubernetes_asyncio.client.configuration import Configuration as Loaded
    from kubernetes_asyncio.config.config_exception import ConfigException
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    only = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
    try:
        await KubeConfigLoader(only).load_and_set(loaded := Loaded())
    except (ConfigException, OSError) as error:
        raise Unusable(str(error)) from None
    except ValueError:  # Its text may quote a secret.
        raise Unusable("a field of data is not base64, or the token's file is not text") from None
    return configuration.from_loaded(loaded, namespace)


def _context(merged: Merged, named: str, *, has_files: bool) -> Context:
    if not has_files:
        raise Unusable("none of these files exists")
    if not (name := named or merged.current_context):
        raise Unusable("it has no current-context: set one, or give --context")
    if name not in merged.contexts:
        known = ", ".join(sorted(merged.contexts)[:10]) or "none"
        raise Unusable(f"it has no context {name!r}; it has {known}")
    return merged.contexts[name].value


def _data_or_file(entry: Entry[Any], key: str) -> dict[str, str]:
    """The key's data, or else the whole path of its file."""
    field = key.replace("-", "_")
    data, name = getattr(entry.value, f"{field}_data"), getattr(entry.value, field)
    if data and name:
        raise Unusable(f"it has both {key} and {key}-data: remove one")
    if data:
        return {f"{key}-data": data}
    return {key: entry.path(name)} if name else {}


def _cluster_fields(entry: Entry[Cluster]) -> dict[str, object]:
    authority = _data_or_file(entry, "certificate-authority")
    if (
        authority
        and entry.value.insecure_skip_tls_verify
        and entry.value.server.lower().startswith("https")
    ):
        raise Unusable(
            "it has both a certificate authority and insecure-skip-tls-verify: remove one"
        )
    return {
        **authority,
        "insecure-skip-tls-verify": entry.value.insecure_skip_tls_verify,
        "tls-server-name": entry.value.tls_server_name,
        "proxy-url": entry.value.proxy_url,
    }


def _user_fields(name: str, entry: Entry[User]) -> dict[str, str]:
    user = entry.value
    if fields := _data_or_file(entry, "client-certificate"):
        if not (key := _data_or_file(entry, "client-key")):
            raise Unusable(f"the user {name!r} has a client certificate, but no key")
        fields |= key
    if user.username or user.password:
        if user.token or user.token_file:
            raise Unusable(f"the user {name!r} has both a token and a password")
        return fields | {"username": user.username, "password": user.password}
    # A token's file goes before a token in the kubeconfig, which stands in if it is unreadable.
    if user.token_file and (not user.token or os.access(entry.path(user.token_file), os.R_OK)):
        return fields | {"tokenFile": entry.path(user.token_file)}
    return fields | ({"token": user.token} if user.token else {})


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


async def _login(name: str, entry: Entry[User], cluster: Cluster, loaded: Configuration) -> Login:
    user, login = entry.value, loaded.login
    if user.exec and user.auth_provider:
        raise Unusable(f"the user {name!r} has both exec and auth-provider")
    if user.exec and not (login.authorization or login.certificate):
        return await exec_plugin.run(entry, cluster, loaded.ca)
    if user.auth_provider and not login.authorization:
        return replace(await oidc.login(name, entry), certificate=login.certificate)
    return login
