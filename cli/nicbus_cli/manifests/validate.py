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


def main(argv: list[str]) -> int:
    parser = _parser()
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nicbus validate",
        description="Check the dra.net configs in claims, templates, classes, Lists and bare "
        "configs, in YAML or JSON, with no cluster. Exits with 1 if there is an error.",
    )
    files.add_argument(parser)
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    parser.add_argument("--schema", action="store_true", help="print the config's JSON Schema")
    return parser
