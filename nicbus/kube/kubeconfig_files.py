"""Kubeconfig files, found and merged as by client-go's loader. A pod never imports this."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec
import yaml

from nicbus.kube.configuration import Unusable, read_file

T = TypeVar("T")


class _Kebab(msgspec.Struct, frozen=True, rename="kebab"):
    pass


class _Camel(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Extension(_Kebab, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Kebab, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(_Camel, frozen=True):
    name: str
    value: str = ""


class Exec(_Camel, frozen=True):
    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(_Kebab, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(_Kebab, frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class Context(_Kebab, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(_Kebab, frozen=True):
    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: Context = Context()


class _File(_Kebab, frozen=True):
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


class Entry(msgspec.Struct, Generic[T], frozen=True):
    """A cluster, user or context, with the file that has it."""

    value: T
    file: str

    def path(self, name: str) -> str:
        """A relative path starts at the entry's own file. Links are not followed, as in Go."""
        return os.path.normpath(os.path.join(os.path.dirname(os.path.abspath(self.file)), name))


class Merged:
    """The first file that sets the current context, or has an entry of some name, decides it."""

    def __init__(self, paths: list[str]) -> None:
        self.current_context = ""
        self.clusters: dict[str, Entry[Cluster]] = {}
        self.users: dict[str, Entry[User]] = {}
        self.contexts: dict[str, Entry[Context]] = {}
        for path in reversed(paths):
            file = _read(path)
            self.current_context = file.current_context or self.current_context
            self.clusters |= {named.name: Entry(named.cluster, path) for named in file.clusters}
            self.users |= {named.name: Entry(named.user, path) for named in file.users}
            self.contexts |= {named.name: Entry(named.context, path) for named in file.contexts}


def paths_in(kubeconfig: str) -> list[str]:
    """One file, which must be there; or a list as in $KUBECONFIG, less those that are not."""
    if os.pathsep not in kubeconfig or os.path.exists(kubeconfig):
        return [kubeconfig]
    return [path for path in dict.fromkeys(kubeconfig.split(os.pathsep)) if os.path.exists(path)]


def usual() -> str:
    """The files that kubectl reads when no flag names one."""
    #: @variable KUBECONFIG: The kubeconfigs of the commands that read a cluster, unless
    #: `--kubeconfig` is given.
    return os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")


class _Loader(yaml.SafeLoader):
    """To kubectl a date, a lone `=` and digits with colons between them are text."""


def _number_or_text(loader: _Loader, node: yaml.ScalarNode) -> object:
    if ":" in node.value:
        return node.value
    return yaml.SafeLoader.yaml_constructors[node.tag](loader, node)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number_or_text)


def read_yaml(path: str) -> Any:
    content = read_file(path)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(content) or {}  # PyYAML refuses JSON that is indented with tabs.
    try:
        return next(yaml.load_all(content, _Loader), None) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # Its text may quote a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise Unusable(f"{path} is not valid YAML{where}") from None


def _read(path: str) -> _File:
    try:
        file = msgspec.convert(_without_nulls(read_yaml(path)), _File)
    except (msgspec.ValidationError, RecursionError) as error:
        raise Unusable(f"{path} is no kubeconfig: {error}") from None
    for kind, entries in (
        ("clusters", file.clusters),
        ("users", file.users),
        ("contexts", file.contexts),
    ):
        names = [entry.name for entry in entries]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise Unusable(f"{path} has two {kind} named {twice!r}")
    return file


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
