"""The manifests under k8s/examples/."""

from pathlib import Path

import yaml

from nicbus.config import check, select

FOLDER = Path(__file__).parents[2] / "k8s/examples"
NAMES = sorted(path.stem for path in FOLDER.glob("*.yaml"))


def text_of(name):
    return (FOLDER / f"{name}.yaml").read_text()


def config_of(name):
    """What the plugin makes of the configs of an example's class and claim."""
    specs = {found["kind"]: found["spec"] for found in yaml.safe_load_all(text_of(name))}
    layers = {
        "FromClass": specs.get("DeviceClass", {}),
        "FromClaim": specs["ResourceClaim"]["devices"],
    }
    entries = [
        select.Entry(source, entry.get("requests", ()), entry["opaque"]["parameters"])
        for source, holder in layers.items()
        for entry in holder.get("config", ())
    ]
    return check.finish(select.for_request(entries, "nic").config)


def parameters_of(name):
    """The config of an example's class."""
    [found] = (one for one in yaml.safe_load_all(text_of(name)) if one["kind"] == "DeviceClass")
    return found["spec"]["config"][0]["opaque"]["parameters"]
