"""A kubeconfig's exec plugin: a program that gives out credentials, and may ask its user first."""

import asyncio
import base64
import contextlib
import datetime
import json
import math
import os

import msgspec

from nicbus.kube.configuration import Login, Unusable
from nicbus.kube.kubeconfig_files import Cluster, Entry, Exec, User

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime.datetime | None = None


class _Credential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: _Status | None = None


async def run(user: Entry[User], cluster: Cluster, ca: bytes) -> Login:
    """Raises Unusable. The plugin has this process's standard error, for its prompts."""
    plugin = user.value.exec
    assert plugin is not None
    if not plugin.command or plugin.api_version not in _VERSIONS:
        raise Unusable(f"an exec plugin needs a command, and the apiVersion {_VERSIONS[0]}")
    is_interactive = _is_interactive(plugin)
    spec: dict[str, object] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, ca)
    asked = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = {**os.environ, **{variable.name: variable.value for variable in plugin.env}}
    try:
        process = await asyncio.create_subprocess_exec(
            user.path(plugin.command) if os.sep in plugin.command else plugin.command,
            *plugin.args,
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(asked, default=str)},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        hint = f". {plugin.install_hint}" if plugin.install_hint else ""
        raise Unusable(f"its exec plugin {plugin.command} can't be run: {cause}{hint}") from None
    try:
        printed, _ = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise Unusable(f"its exec plugin {plugin.command} exited with {process.returncode}")
    return _login_from(printed, plugin)


def _is_interactive(plugin: Exec) -> bool:
    mode = plugin.interactive_mode or ("IfAvailable" if plugin.api_version != _VERSIONS[0] else "")
    if mode not in ("Never", "IfAvailable", "Always"):
        raise Unusable("its exec plugin needs an interactiveMode: Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise Unusable("its exec plugin must prompt, and standard input is not a terminal")
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Cluster, ca: bytes) -> dict[str, object]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(ca).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    own = (entry.extension for entry in cluster.extensions if entry.name == _EXTENSION)
    return {key: value for key, value in info.items() if value} | {"config": next(own, None)}


def _login_from(printed: bytes, plugin: Exec) -> Login:
    def unusable(why: str) -> Unusable:
        return Unusable(f"its exec plugin {plugin.command} {why}")

    try:
        is_json = printed.lstrip().startswith(b"{")
        decode = msgspec.json.decode if is_json else msgspec.yaml.decode
        credential = decode(printed, type=_Credential)
    except (msgspec.DecodeError, UnicodeError, RecursionError):  # Its text may quote a secret.
        raise unusable("printed no ExecCredential") from None
    if credential.api_version != plugin.api_version:
        raise unusable(f"answered in {credential.api_version!r}, not in {plugin.api_version}")
    status = credential.status or _Status()
    pair = [pem for pem in (status.client_certificate_data, status.client_key_data) if pem]
    if len(pair) == 1 or not (pair or status.token):
        raise unusable("gave neither a token nor a certificate with its key")
    until = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
    return Login.issued(status.token, "\n".join(pair).encode(), until)
