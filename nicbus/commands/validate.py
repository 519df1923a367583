"""`nicbus validate`: the config checks of prepare, run on files."""

import argparse
import json
import sys

from nicbus.config.schema import schema
from nicbus.manifests import files
from nicbus.manifests.files import MAX_FILE_MIB, STDIN, SUFFIXES, count
from nicbus.manifests.review import Review

__all__ = ["MAX_FILE_MIB", "STDIN", "SUFFIXES", "main"]


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    if options.schema:
        print(json.dumps(schema(), indent=2))
        return 0
    given = files.read(parser, options.files)
    review = Review([document for file in given for document in file.documents])
    faults = [fault for file in given for fault in file.faults]
    findings = files.in_order([*faults, *review.findings()], given)
    for finding in findings:
        files.say(finding, sys.stdout)
    errors = sum(finding.level == "error" for finding in findings)
    print(
        f"{count(review.configs, 'dra.net config')} in {count(len(given), 'file')}: "
        f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
    )
    return int(bool(findings if options.strict else errors))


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
