"""`nicbus validate`: the config checks of prepare, run on files."""

import argparse
import itertools
import json
import sys

from nicbus import DRIVER
from nicbus.base.text import count, some
from nicbus.config.schema import schema
from nicbus_cli.manifests import files
from nicbus_cli.manifests.checks.chart_values import is_values
from nicbus_cli.manifests.checks.review import Review
from nicbus_cli.manifests.objects import Document, Finding, is_config

MAX_FINDINGS = 10_000


#: It also checks the chart's values files, pods, Services and MultiNetworkPolicies. A claim is
#: merged with its class if both are given. In a folder it passes over other files, and names them.
#:
#: Besides a config's own faults, these are errors:
#:
#: - CEL that does not compile, or that reads a misspelt attribute. An attribute that is like none
#:   of nicbus's is a warning, as a webhook may add it.
#: - Two interfaces of a pod with one name.
#: - A child's gateway outside all its subnets, or a gateway that only one subnet of a pool reaches.
#: - A claim that overrides its class, takes from another class's subnet, or is outside its class's
#:   `namespaces`. Where the given files can't settle that, it is a warning.
#: - A Service that would get no endpoints, or a readiness gate in `dra.net/` that nothing sets.
#:
#: These are warnings:
#:
#: - A whole NIC's gateway outside all its subnets, or a default route that would sit behind eth0's.
#: - Two classes with the same selectors, VLAN and subnet, but not the same `network`.
#: - A pod that needs the start guard, because it does not list its claim.
#: - A Service or a policy on a network that none of the given classes is on.
#: - A driver name that is nearly `dra.net`.
#:
#: It can't check what needs a device, a provider or a node's flags. That includes profiles, ethtool
#: names, a VF's MTU, the subnet of `fromLink`, whether a link is shared, `--claim-fields` and
#: `--reserved-subnets`.
#:
#: A file is UTF-8, or what its byte order mark says. It may have 16 MiB, and 500,000 lines, list
#: items and brackets together. Such a file is checked in 512 MiB, and the memory of several files
#: adds up. A file's aliases may stand for 200,000 items and 8 MiB. Checking stops at 10,000
#: findings.
#: @exit 0: It found no error.
#: @exit 1: It found an error, or with `--strict` a warning.
def main(argv: list[str]) -> int:
    parser = build_parser()
    options = parser.parse_intermixed_args(argv)
    if options.schema:
        print(json.dumps(schema(), indent=2))
        return 0
    inputs = files.read(parser, options.files)
    review = Review(
        [document for file in inputs for document in file.documents if _is_wanted(file, document)]
    )
    faults = [fault for file in inputs for fault in files.faults_of(file, DRIVER)]
    distinct = dict[Finding, None]()
    for finding in itertools.chain(faults, review.findings()):
        distinct[finding] = None
        if len(distinct) == MAX_FINDINGS and any(seen.level == "error" for seen in distinct):
            print(f"nicbus validate: stopped at {MAX_FINDINGS} findings", file=sys.stderr)
            break
    findings = files.in_order(distinct, inputs)
    for finding in findings:
        files.print_safely(finding, sys.stdout)
    if passed_over := [file.name for file in inputs if _is_passed_over(file)]:
        listed = some(passed_over, 5)
        files.print_safely(
            f"nicbus validate: passed over {listed}: no manifest or config", sys.stderr
        )
    errors = sum(finding.level == "error" for finding in findings)
    print(
        f"{count(review.config_count, 'dra.net config')} in {count(len(inputs), 'file')}: "
        f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
    )
    return int(bool(findings if options.strict else errors))


def _is_wanted(file: files.File, document: Document) -> bool:
    """A folder also has files that are neither manifests nor configs."""
    return (
        bool(file.is_named or document.kind) or is_config(document.body) or is_values(document.body)
    )


def _is_passed_over(file: files.File) -> bool:
    is_read = any(_is_wanted(file, document) for document in file.documents)
    return not (is_read or file.is_named or files.faults_of(file, DRIVER))


#: @flag --schema: That is [config.schema.json](../config.schema.json), for editors. It covers
#: single fields, and not the rules between them.
def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nicbus validate",
        description="Check the dra.net configs in claims, templates, classes, Lists and bare "
        "configs, in YAML or JSON, with no cluster. Exits with 1 if there is an error.",
    )
    files.add_argument(parser)
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    parser.add_argument("--schema", action="store_true", help="print the config's JSON Schema")
    return parser
