"""Finds the class, claim or template that a document refers to, among those that were given."""

from collections.abc import Iterable

from nicbus_cli.manifests import objects
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.objects import Document, Opaque, text_at


class Catalog:
    def __init__(self, documents: Iterable[Document]) -> None:
        # By kind and name, and then by namespace.
        self._documents: dict[tuple[str, str], dict[str, list[Document]]] = {}
        for document in documents:
            namesakes = self._documents.setdefault((document.kind, document.name), {})
            namesakes.setdefault(document.namespace, []).append(document)
        self._answers: dict[tuple[str, ...], Document | None] = {}

    def device_class(self, name: str, claim: Document) -> Document | None:
        return self._find("DeviceClass", name, "", claim.file)

    def class_configs(self, name: str, claim: Document) -> list[Opaque]:
        device_class = self.device_class(name, claim)
        return list(objects.configs_of(device_class)) if device_class else []

    def claim_of(self, entry: Map, pod: Document) -> Document | None:
        """The claim or template that an entry of the pod's `resourceClaims` names."""
        claim = text_at(entry, "resourceClaimName")
        template = text_at(entry, "resourceClaimTemplateName")
        return self._find("ResourceClaim", claim, pod.namespace, pod.file) or self._find(
            "ResourceClaimTemplate", template, pod.namespace, pod.file
        )

    def _find(self, kind: str, name: str, namespace: str, file: str) -> Document | None:
        """Of several objects with the name, the last in `file` is taken, or else the last of all.

        A manifest may leave its namespace to kubectl, so an empty namespace matches any.
        """
        if (key := (kind, name, namespace, file)) not in self._answers:
            namesakes = self._documents.get((kind, name), {})
            namespaces = ("", namespace) if namespace else namesakes
            self._answers[key] = max(
                (document for each in namespaces for document in namesakes.get(each, ())),
                key=lambda document: (document.file == file, document.file, document.line),
                default=None,
            )
        return self._answers[key]
