import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nicbus_cli.manifests.validate import main

DOCS = Path(__file__).parents[3] / "docs"
CLASS = """\
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: storage}
spec:
  config:
  - opaque:
      driver: dra.net
      parameters:
        ipam:
          ranges:
          - subnet: 192.0.2.0/24
"""
CLAIM = """\
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: data}
spec:
  devices:
    requests:
    - name: nic
      exactly: {deviceClassName: storage}
    config:
    - opaque: {driver: gpu.example.com, parameters: {sharing: yes}}
    - requests: [nic]
      opaque:
        driver: dra.net
        parameters:
          interface:
            hardwareAddr: 12:34:56:12:34:56
            addresses:
            - 192.0.2.5/24
            mtu: 9000
"""
BAD = CLAIM.replace("9000", "jumbo")
MTU_FAULT = (
    'error: ResourceClaim data: interface.mtu is "jumbo": '
    "use a whole number of bytes from 68 to 2147483647"
)
POD = """\
kind: CronJob
metadata: {name: backup}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          resourceClaims:
          - {name: net, resourceClaimName: data}
          containers:
          - {name: main, resources: {claims: [{name: net}]}}
          - {name: helper}
"""


@pytest.fixture
def validate(tmp_path, monkeypatch, capsys):
    """Saves its arguments as files a, b and so on. Gives the exit code and the lines printed."""
    monkeypatch.chdir(tmp_path)

    def run(*contents, flags=()):
        names = "abcd"[: len(contents)]
        for name, content in zip(names, contents, strict=True):
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return main([*names, *flags]), capsys.readouterr().out.splitlines()

    return run


def test_a_good_claim_passes_and_another_drivers_config_is_skipped(validate):
    assert validate(CLAIM) == (0, ["1 dra.net config in 1 file: 0 errors, 0 warnings"])


@pytest.mark.parametrize(
    "saved",
    [
        BAD,
        BAD.encode("utf-8-sig"),
        BAD.encode("utf-16"),
        ("\ufeff" + BAD).encode("utf-16-be"),
        BAD.replace("\n", "\r\n"),
        BAD.replace("\n", "\r"),
        BAD.replace("\n", "  # café\n"),
        BAD.replace(": jumbo", ":\tjumbo\t"),
        BAD.rstrip(),
        BAD + "...\n--- # nothing\n\n---\n# more nothing\n",
    ],
    ids=range(10),
)
def test_a_fault_has_its_file_and_line_however_the_file_was_saved(validate, saved):
    summary = "1 dra.net config in 1 file: 1 error, 0 warnings"
    assert validate(saved) == (1, [f"a:19: {MTU_FAULT}", summary])


@pytest.mark.parametrize("shape", ["object", "List", "typed list", "array", "stream"])
def test_json_with_tabs_is_read_in_each_shape_that_tools_print(validate, shape):
    claim = yaml.safe_load(BAD.replace("12:34", "02:ab"))
    kindless = {key: claim[key] for key in ("metadata", "spec")}
    values = {
        "object": [claim],
        "List": [{"kind": "List", "items": [claim]}],
        "typed list": [{"kind": "ResourceClaimList", "items": [kindless]}],
        "array": [[claim]],
        "stream": [{"kind": "Secret", "metadata": {"name": '😀 \\"{['}}, claim],
    }[shape]
    text = "\n".join(json.dumps(value, indent="\t") for value in values)
    line = text.count("\n", 0, text.index("jumbo")) + 1
    assert validate(text)[1][:-1] == [f"a:{line}: {MTU_FAULT}"]


def test_a_template_with_subrequests_is_merged_with_its_class_from_another_file(validate):
    head, spec = CLAIM.replace("Claim", "ClaimTemplate").split("spec:\n")
    spec = spec.replace("exactly: {", "firstAvailable: [{name: a, ").replace(
        "storage}", "storage}]"
    )
    template = f"{head}spec:\n spec:\n{spec}"
    code, (fault, _) = validate(CLASS, template)
    assert code == 1
    assert fault.startswith("b:18: error: ResourceClaimTemplate data: interface.addresses is")
    assert "can't choose addresses" in fault


def test_a_fault_of_a_class_is_reported_once_at_the_class(validate):
    user = CLAIM.split("    config:")[0]
    _, (fault, _) = validate(user, user, CLASS.replace("/24", ""))
    assert fault.startswith("c:11: error: DeviceClass storage: ipam.ranges[0].subnet is")


def test_a_field_that_another_config_could_complete_is_only_a_warning(validate):
    code, (warning, _) = validate(CLASS + "        vf: {qos: 3}\n")
    assert (code, warning[:44]) == (0, "a:12: warning: DeviceClass storage: vf.qos i")


def test_bare_configs_are_checked_with_the_line_of_each_fault(validate):
    text = "routes:\n- scope: 253\n- destination: ::/0\n  gw: fe80::1\nprofile: a\nprofile: b\n"
    assert [line.split(" is ")[0] for line in validate(text)[1][:-1]] == [
        "a:2: error: routes[0].destination",
        "a:3: error: routes[1].gateway",
        "a:4: error: routes[1].gw",
        "a:6: error: profile",
    ]


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("no", "false"),
        ("Y", "true"),
        ("010", "8"),
        ("0x10", "16"),
        ("1_0", "10"),
        ("1e3", "1000.0"),
    ],
)
def test_unquoted_values_are_read_as_kubectl_reads_them(validate, written, shown):
    assert f"interface.name is {shown}: " in validate(f"interface:\n  name: {written}")[1][0]
    assert validate(f"interface:\n  name: '{written}'")[0] == 0


def test_anchors_and_merge_keys_are_followed_and_an_override_is_no_repeat(validate):
    text = "routes:\n- &one {destination: '::/0', gateway: 'fe80::1'}\n- <<: *one\n  gateway: x\n"
    _, (fault, _) = validate(text)
    assert fault.startswith('a:4: error: routes[1].gateway is "x": use an IP address')


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("[nic]", "[nix]", r'a:11: error: .*requests names "nix"'),
        ("[nic]", "nic", r"a:11: error: .*use a list"),
        ("        parameters:\n", "        parameter:\n", r'a:14: error: .*"parameter" is unknown'),
        ("dra.net", "dranet", r"a:13: warning: .*did you mean dra.net"),
        ("    config:", "    configs:", r"a:14: error: .*move it to spec.devices.config"),
        ("ResourceClaim", "Resourceclaim", r"a:14: error: .*only from kinds"),
        (
            "mtu: 9000",
            "name: a\n          vf: {vlan: 7}",
            r"a:20: error: .*only from a DeviceClass",
        ),
        ("- 192.0.2.5/24", f"  {['192.0.2.5/24'] * 700}", r"a:14: error: .*allows 10240"),
    ],
    ids=range(8),
)
def test_slips_round_a_config_are_found(validate, old, new, finding):
    assert re.search(finding, "\n".join(validate(CLAIM.replace(old, new))[1]))


def test_a_container_that_does_not_list_the_pods_claim_draws_a_warning(validate):
    code, (warning, _) = validate(POD, CLAIM)
    assert code == 0
    assert warning.startswith('a:9: warning: CronJob backup: container "helper" does not list')
    assert validate(POD, flags=["--strict"])[0] == 1


@pytest.mark.parametrize(
    ("init", "words"),
    [
        ("[{name: a, resources: {claims: [{name: net}]}}, {name: b}]", ""),
        ("[{name: a, resources: {claims: [{name: net, request: nic}]}}]", ""),
        ("[{name: a, resources: {claims: [{name: net, request: gpu}]}}]", 'container "a" does'),
        ("[{name: a}, {name: b, resources: {claims: [{name: net}]}}]", "nicbus-start-guard"),
    ],
)
def test_the_first_init_container_alone_holds_a_pod_back(validate, init, words):
    gpu = "    - {name: gpu, exactly: {deviceClassName: gpu.example.com}}\n    config:"
    pod = f"{POD}          initContainers: {init}\n"
    code, lines = validate(pod, CLAIM.replace("    config:", gpu), flags=["--strict"])
    assert (code, words in lines[0]) == (int(bool(words)), True)


def selecting(expression):
    return f"selectors: [{{cel: {{expression: '{expression}'}}}}]"


ON_A, ON_B = (selecting(f'device.attributes["dra.net"].ifName == "{name}"') for name in "ab")


@pytest.mark.parametrize(
    ("of_class", "of_claim", "finding"),
    [
        (selecting('device.driver == "dra.net"'), ON_A, "b:17: error: .*only through that class"),
        (ON_A, ON_A, "b:17: error: .*192.0.2.0/24 of DeviceClass storage"),
        (ON_A, "count: 1", "b:17: warning: .*if DeviceClass storage selects the device"),
        (ON_A, ON_B, "2 dra.net configs in 2 files: 0 errors, 0 warnings"),
    ],
)
def test_a_claim_that_bypasses_a_class_is_found(validate, of_class, of_claim, finding):
    claim = CLAIM.replace("storage}", f"dra.net, {of_claim}}}")
    device_class = CLASS.replace("spec:\n", f"spec:\n  {of_class}\n")
    assert re.match(finding, validate(device_class, claim)[1][0])
    assert (
        validate(f"{device_class}        reserveSubnets: false\n", claim, flags=["--strict"])[0]
        == 0
    )


def test_a_range_in_a_classs_pool_is_an_error_whatever_the_class_selects(validate):
    claim = CLAIM.replace("storage}", f"dra.net, {ON_B}}}").split("          interface:")[0]
    claim += "          ipam: {ranges: [{subnet: 192.0.2.9/32}]}\n"
    code, lines = validate(CLASS.replace("spec:\n", f"spec:\n  {ON_A}\n"), claim)
    assert (code, "the pool 192.0.2.0/24 of DeviceClass storage" in lines[0]) == (1, True)


@pytest.mark.parametrize("subnet", ["100::1/128", "100::/16"])
def test_a_range_may_not_have_the_names_of_the_nodes_index_locks(validate, subnet):
    code, lines = validate(f'ipam: {{ranges: [{{subnet: "{subnet}"}}]}}')
    assert (code, "keep out of 100::/64" in lines[0]) == (1, True)


def test_an_override_is_an_error_unless_the_class_allows_it_or_is_not_given(validate):
    device_class = CLASS.split("        ipam:")[0] + "        interface: {mtu: 1500}\n"
    assert re.match("b:19: error: .*mtu is 9000.*final: false", validate(device_class, CLAIM)[1][0])
    assert validate(f"{device_class}        final: false\n", CLAIM)[0] == 0
    unprobed = f"{CLAIM}          ipam: {{conflictDetection: false}}\n"
    assert validate(unprobed)[1][0].startswith("a:20: warning")
    assert validate(unprobed.replace("storage", "dra.net"))[1][0].startswith("a:20: error")


def test_no_warning_where_all_list_the_claim_or_it_is_another_drivers(validate):
    gpu = CLAIM.split("    config:")[0].replace("storage", "gpu.example.com")
    assert validate(POD, gpu, flags=["--strict"])[0] == 0
    assert validate(POD.replace("- {name: helper}", ""), flags=["--strict"])[0] == 0


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("a:\n\tb: 1\n", "a:2: error: not valid YAML: indent with spaces"),
        ('{"a": 1\n "b": 2}\n', "a:2: error: not valid JSON"),
        ("a: {{ .Values.x }}\n", "a:1: error: a key must be text (render a template first)"),
        ("a: 1\nb: \x01\n", "a:2: error: not valid YAML"),
        ("```yaml\na: 1\n", "a:1: error: not valid YAML: remove the Markdown fence"),
        ("a:\u00a01\nb: 2\n", "no-break space"),
        ('// note\n{\n"a": 1}\n', "JSON has none"),
        ("a: &a [*a]\n", "a:1: error: alias"),
        ("[" * 5000 + "\n", "a:1: error: nested more than"),
        ("[" * 500 + "]" * 500 + "\n", "a:1: error: nested more than"),
        ("a: [&0 x, " + "".join(f"&{n + 1} [*{n}, *{n}], " for n in range(40)) + "]\n", "aliases"),
    ],
    ids=range(11),
)
def test_a_broken_document_is_named_and_the_next_is_still_checked(validate, broken, cause):
    code, (first, second, _) = validate(f"{broken}---\n{BAD}")
    assert code == 1
    assert cause in first
    assert second == f"a:{broken.count(chr(10)) + 20}: {MTU_FAULT}"


def test_folders_are_searched_and_a_missing_file_is_an_error(validate):
    Path("manifests").mkdir()
    Path("manifests/claim.yml").write_text(BAD)
    assert validate(flags=["manifests", "gone.yaml"])[1][:-1] == [
        f"manifests/claim.yml:19: {MTU_FAULT}",
        "gone.yaml: error: can't read it: No such file or directory",
    ]


def test_the_command_reads_standard_input():
    command = [sys.executable, "-m", "nicbus_cli", "validate", "-"]
    done = subprocess.run(command, input=BAD, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, f"<stdin>:19: {MTU_FAULT}")


def test_the_command_prints_the_published_schema(validate):
    assert validate(flags=["--schema"])[1] == (DOCS / "config.schema.json").read_text().splitlines()


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 900),
            st.integers(0, 30),
            st.text("\n\t -:[]{}&*!<'\"#?|a1é\0", max_size=3),
        ),
        max_size=3,
    )
)
def test_a_damaged_file_always_gets_a_verdict(validate, edits):
    text = "---\n".join([CLASS, CLAIM, POD])
    for start, length, new in edits:
        text = text[:start] + new + text[start + length :]
    code, (*findings, summary) = validate(text)
    assert all(re.match(r"a:\d+: (error|warning): ", line) for line in findings)
    assert code == (" 0 errors" not in summary)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_a_file_in_another_encoding_is_refused_with_the_cause(validate, encoding):
    code, (fault, _) = validate(f"# café\n{CLAIM}".encode(encoding))
    assert code == 1
    assert "UTF-8" in fault


def test_in_a_folder_only_manifests_and_configs_are_checked(validate):
    files = {
        "claim.yaml": CLAIM,
        "pipeline.yaml": "stages: [build]\n",
        "package.json": '{"name": "site"}',
        "template.yaml": "a: {{ .Values.x }}\n",
        "numbers.json": "[1, 2]",
    }
    Path("mixed").mkdir()
    for name, text in files.items():
        Path("mixed", name).write_text(text)
    assert validate(flags=["mixed", "--strict"])[0] == 0
    assert validate(flags=["mixed/pipeline.yaml"])[0] == 1

    Path("mixed/broken.yaml").write_text(CLAIM.replace("[nic]", "[nic"))
    assert validate(flags=["mixed"])[1][0].startswith("mixed/broken.yaml:")


def selecting(expression):
    return CLAIM.replace("storage}", f"storage, selectors: [cel: {{expression: '{expression}'}}]}}")


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (selecting('device.driver = "dra.net"'), "a:8: error: .*does not compile: line 1"),
        (selecting('device.attributes["dra.net"].ifname == "a"'), "a:8: .*did you mean ifName"),
        ("args:\n  filter: attributes[\n", "a:2: error: args.filter"),
        ("args:\n  share: 'attributes[\"dra.net/mut\"].IntValue'\n", "a:2: error: args.share"),
        (CLASS + """            when: '"dra.net/ifname" in attributes'\n""", "a:12: .*mean ifName"),
        ("extraArgs:\n- --filter=a ==\n", "a:2: error: extraArgs"),
        ("args:\n  claimFields: [interface.nmae]\n", "a:2: error: .*interface.nmae"),
        (
            "interface: {type: Macvlan, addresses: [192.0.2.5/24]}\n"
            "routes: [{destination: 10.0.0.0/8, gateway: 198.51.100.1}]\n",
            "a:2: error: .*198.51.100.1",
        ),
        (
            "interface: {macvlan: {mode: vepa}, addresses: [192.0.2.5/24]}\n"
            "routes: [{destination: 10.0.0.0/8, gateway: 198.51.100.1}]\n",
            "a:2: error: .*198.51.100.1",
        ),
    ],
    ids=range(9),
)
def test_slips_that_would_show_only_in_a_cluster_are_found(validate, text, finding):
    code, lines = validate(text)
    assert code == 1
    assert re.match(finding, lines[0]), lines


def test_a_selector_with_a_function_that_only_kubernetes_has_passes(validate):
    known = selecting('cidr("192.0.2.0/24").containsIP(device.attributes["dra.net"].ipv4)')
    assert validate(known, flags=["--strict"])[0] == 0


def test_two_claims_of_a_pod_may_not_give_one_name(validate):
    named = CLAIM.replace("mtu: 9000", "name: net1")
    other = (
        named.replace("name: data", "name: more").replace(".5/", ".6/").replace(":56\n", ":57\n")
    )
    entries = "[{name: a, resourceClaimName: data}, {name: b, resourceClaimName: more}]"
    pod = f"kind: Pod\nmetadata: {{name: p}}\nspec: {{containers: [], resourceClaims: {entries}}}\n"
    code, lines = validate(named, other, pod)
    assert code == 1
    assert any("error" in line and "net1" in line for line in lines)


def test_a_long_string_that_is_aliased_many_times_is_refused(validate):
    code, (fault, _) = validate(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 5000}]\n")
    assert code == 1
    assert "aliases" in fault


def test_a_file_with_too_many_items_is_refused(validate):
    code, (fault, _) = validate("- 1\n" * 250_001)
    assert code == 1
    assert "500,000" in fault


def test_the_costliest_file_within_the_limits_is_checked_in_512_mib(tmp_path):
    """Each line is an object, and the one wide character makes all the text four bytes each."""
    chain = "".join(f"{' ' * depth}key{depth}:\n" for depth in range(1, 41))
    body = "".join(f"k{number}:\n{chain}" for number in range(499_000 // 41))
    text = f"kind: ConfigMap\nmetadata: {{name: \N{ROCKET}}}\n{body}"
    (path := tmp_path / "large.yaml").write_text(text + "#" * ((16 << 20) - len(text) - 9))
    code = """if True:
        import resource, sys
        from nicbus_cli.manifests.validate import main
        print(main(sys.argv[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    """
    *_, status, peak_mib = subprocess.check_output([sys.executable, "-c", code, path]).split()
    assert (int(status), int(peak_mib) < 512) == (0, True), peak_mib
