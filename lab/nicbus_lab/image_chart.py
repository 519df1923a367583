"""Rendering the Helm chart. Run from a checkout's top, it rewrites k8s/install.yaml."""

from pathlib import Path

import yaml

from nicbus_lab import programs
from nicbus_lab.api import Objects
from nicbus_lab.apt import output_of

_PACKAGED = Path(__file__).parent / "chart"  # A wheel has a copy there.
CHART = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "k8s/nicbus"
INSTALL_YAML = Path("k8s/install.yaml")
POLICIES = "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
HEADING = "# Rendered from k8s/nicbus by `make install-yaml`: edit the chart, not this file.\n"


def render(chart: Path, *options: str) -> str:
    helm = programs.require([programs.HELM]) / "helm"
    where = ("--namespace=kube-system", "--kube-version=1.34.0", f"--api-versions={POLICIES}")
    return output_of(helm, "template", "nicbus", chart, "--no-hooks", *where, *options)


def objects(chart: Path, *settings: str) -> Objects:
    """Each setting is as for Helm's --set."""
    text = render(chart, *(f"--set={setting}" for setting in settings))
    return list(filter(None, yaml.safe_load_all(text)))


def install_yaml(checkout: Path) -> str:
    # Helm's versions differ in the blank lines that they leave.
    lines = render(checkout / CHART).splitlines()
    return HEADING + "".join(f"{line}\n" for line in lines if line.strip())


if __name__ == "__main__":
    INSTALL_YAML.write_text(install_yaml(Path.cwd()))
