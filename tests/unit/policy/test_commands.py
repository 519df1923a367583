"""What `validate`, `convert` and `explain` say of policies with no cluster."""

import json
import re
from pathlib import Path

import pytest
import yaml

from nicbus_cli.cluster import explain
from nicbus_cli.manifests import convert, validate
from nicbus_lab.network_policy import policy

GUIDE = Path(__file__).parents[3] / "docs/guides/network-policy.md"
MANIFEST = re.findall(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0]
FROM_PODS = {"ingress": [{"from": [{"podSelector": {}}]}]}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, text):
        Path("a").write_text(text if isinstance(text, str) else yaml.safe_dump_all(text))
        return command.main(["a"]), "".join(capsys.readouterr())

    return run


def test_the_guides_manifest_is_valid(run):
    assert run(validate, MANIFEST) == (0, "1 dra.net config in 1 file: 0 errors, 0 warnings\n")


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("for: storage", "for: storge", r"a:23: warning: .*no network.*did you mean \Wstorage"),
        ("for: storage", "for: Storage", "a:23: error: .*use NETWORK or NAMESPACE/NAME"),
        ("policy-for", "policy", "a:22: error: .*it applies to no network"),
        ("  - from:", "  - form:", r"a:28: error: .*spec.ingress\[0\]: .*unknown field `form`"),
        ("port: sql", "port: 70000", r"a:32: error: .*ports\[0\].port: it is 70000"),
        ("{app: db}", "{app: 7}", "a:26: error: .*Expected `str`, got `int`"),
        ("  ingress:", "  policyTypes: [Egress]\n  ingress:", "a:28: warning: .*has no effect"),
        ("  ingress:", "  ingress: []\n  ingress:", "error: .*is given twice"),
        ("k8s.cni.cncf.io/v1beta1", "networking.k8s.io/v1", "a:18: error: .*apiVersion"),
    ],
)
def test_validate_names_a_policys_fault_and_its_line(run, old, new, finding):
    status, output = run(validate, MANIFEST.replace(old, new))
    assert re.search(finding, output.splitlines()[0])
    assert status == ("error" in finding)


def definition(name, namespace, **ipam):
    ipam = {"type": "whereabouts", "range": "192.0.2.0/24", **ipam}
    config = {"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1", "ipam": ipam}
    return {
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": {"config": json.dumps(config)},
    }


def test_an_existing_policy_names_the_classes_that_convert_makes(run, capsys):
    existing = policy("db", "san, infra/san", FROM_PODS, namespace="team")
    definitions = [definition("san", "team"), definition("san", "infra")]
    assert run(convert, [*definitions, existing])[0] == 0

    convert.main(["a"])
    converted = list(yaml.safe_load_all(capsys.readouterr().out))
    assert run(validate, [*converted, existing])[1].endswith("0 errors, 0 warnings\n")


@pytest.mark.parametrize(
    ("definitions", "networks", "spec", "words"),
    [
        ([definition("san", "")], "infra/san", FROM_PODS, "would not find the class san"),
        ([definition("san", "team")], "san", {"egress": [{}]}, "`policyTypes: [Egress]`"),
        ([definition("san", "team")], "san", {"ingress": [{"from": [{}]}]}, "its pods would wait"),
        (
            [definition("a", "team", network_name="a"), definition("b", "team")],
            "a,b",
            FROM_PODS,
            "different address spaces",
        ),
    ],
)
def test_convert_fails_where_a_policy_would_mean_something_else(
    run, definitions, networks, spec, words
):
    status, output = run(convert, [*definitions, policy("db", networks, spec, namespace="team")])
    assert status == 1
    assert words in output


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ("pod/a --to pod/b", "is not pod/[NAMESPACE/]NAME:PORT"),
        ("pod/a --to pod/../b:80", "is not pod/[NAMESPACE/]NAME:PORT"),
        ("pod/a --to pod/b:0", "use 1 to 65535"),
        ("pod/a --to pod/b:80/icmp", "use tcp, udp or sctp"),
        ("claim/a --to pod/b:80", "--to is for a pod"),
    ],
)
def test_explain_refuses_a_bad_target(capsys, argv, words):
    with pytest.raises(SystemExit):
        explain.main(argv.split())
    assert words in capsys.readouterr().err
