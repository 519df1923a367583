"""`nicbus convert`: from Multus's manifests to nicbus's."""

import argparse
import sys
from pathlib import Path

from nicbus.base.text import count
from nicbus.kube.names import is_dns_label
from nicbus_cli.manifests import files
from nicbus_cli.manifests.multus import output
from nicbus_cli.manifests.multus.conversion import Result, convert
from nicbus_cli.manifests.multus.source import ALLOWABLE


#: It reads files as `validate` does, and needs no cluster. Errors and warnings go to standard
#: error, with their file and line. See [moving from Multus](../guides/from-multus.md).
#: @exit 0: The result means what the manifests meant, but for its warnings.
#: @exit 1: It found an error, or with `--strict` a warning. Without `--partial`, nothing is printed
#: or written.
def main(argv: list[str]) -> int:
    parser = build_parser()
    options = parser.parse_intermixed_args(argv)
    if options.namespace is not None and not is_dns_label(options.namespace):
        parser.error("--namespace takes up to 63 lower-case letters, digits and hyphens")
    inputs = files.read(parser, options.files)
    result = convert(inputs, allow_guesses=options.allow_guesses, namespace=options.namespace)
    findings = files.in_order(result.findings, inputs)
    errors = [finding for finding in findings if finding.level == "error"]
    has_failed = bool(findings if options.strict else errors)
    if options.partial or not has_failed:
        _write(parser, result, options.values)
    for finding in findings:
        files.print_safely(finding, sys.stderr)
    verdict = "whole" if result.objects else "nothing of Multus's found"
    print(
        f"{'not whole' if errors else verdict}: {count(len(result.objects), 'object')} from "
        f"{count(len(inputs), 'file')}, {count(len(errors), 'error')}, "
        f"{count(len(findings) - len(errors), 'warning')}; "
        f"{count(result.unchanged, 'object')} left as given",
        file=sys.stderr,
    )
    if has_failed and not options.partial:
        advice = "nothing was printed: --partial prints what was converted whole"
        if any(error.message.endswith(ALLOWABLE) for error in errors):
            advice += ", and --allow-guesses accepts the errors that name it"
        print(advice, file=sys.stderr)
    return int(has_failed)


def _write(parser: argparse.ArgumentParser, result: Result, values: Path | None) -> None:
    if values:
        try:
            values.write_text(output.dump(result.values))
        except OSError as error:
            parser.error(f"can't write {values}: {error.strerror}")
    sys.stdout.buffer.write(output.manifests(result.objects, result.values).encode())
    sys.stdout.flush()


#: @flag --namespace: Use it for manifests that get theirs from `kubectl -n`, Flux or Argo CD.
#: @flag --values: They replace the values of the same names, so join them with any that you have.
#: @flag --allow-guesses: The errors that it would accept end in `[--allow-guesses]`.
#: @flag --partial: A workload is converted whole or not at all.
def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nicbus convert",
        description="Print the DeviceClasses, claim templates and changed workloads that take the "
        "place of NetworkAttachmentDefinitions, the networks annotation and SR-IOV's resources. "
        "If the result could mean something else, it prints nothing and exits with 1.",
    )
    files.add_argument(parser)
    parser.add_argument(
        "-n", "--namespace", metavar="NAME", help="the namespace of each object that names none"
    )
    parser.add_argument("--values", type=Path, metavar="FILE", help="write the chart's values here")
    parser.add_argument("--strict", action="store_true", help="exit with 1 for a warning too")
    parser.add_argument(
        "--allow-guesses",
        action="store_true",
        help="make a guess, or leave out a setting that nicbus lacks, with a warning",
    )
    parser.add_argument(
        "--partial", action="store_true", help="after an error, print what was converted whole"
    )
    return parser
