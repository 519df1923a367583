"""`nicbus convert`: from Multus's manifests to nicbus's."""

import argparse
import sys
from pathlib import Path

from nicbus.base.text import count
from nicbus_cli.manifests import files
from nicbus_cli.manifests.multus import output
from nicbus_cli.manifests.multus.conversion import convert


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    inputs = files.read(parser, options.files)
    result = convert(inputs)
    findings = files.in_order(result.findings, inputs)
    if options.values:
        try:
            options.values.write_text(output.dump(result.values))
        except OSError as error:
            parser.error(f"can't write {options.values}: {error.strerror}")
    sys.stdout.buffer.write(output.manifests(result.objects, result.values).encode())
    sys.stdout.flush()
    for finding in findings:
        files.print_safely(finding, sys.stderr)
    errors = sum(finding.level == "error" for finding in findings)
    verdict = "whole" if result.objects else "nothing of Multus's found"
    if errors:
        verdict = "not whole"
    print(
        f"{verdict}: {count(len(result.objects), 'object')} from {count(len(inputs), 'file')}, "
        f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}; "
        f"{count(result.unchanged, 'object')} left as given",
        file=sys.stderr,
    )
    return int(bool(findings if options.strict else errors))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nicbus convert",
        description="Print the DeviceClasses, claim templates and changed workloads that take the "
        "place of NetworkAttachmentDefinitions, the networks annotation and SR-IOV's resources. "
        "Exits with 1 if something could not be converted.",
    )
    files.add_argument(parser)
    parser.add_argument("--values", type=Path, metavar="FILE", help="write the chart's values here")
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    return parser
