"""`gpurt doctor`."""

import dataclasses
import json

import typer

from gpurt.cli import options
from gpurt.cli.terminal import working


def doctor(as_json: options.Json = False) -> None:
    """Try the driver, the GPUs and each library, and print the command that mends what is wrong.

    It exits with 1 if something is broken. Having no GPU, or no optional backend, is not that.

    \b
    Example:
      gpurt doctor
    """
    from gpurt.tools.doctor.checks import CHECKS
    from gpurt.tools.doctor.examination import examine

    findings, results = {}, examine(CHECKS)
    for name in CHECKS:
        with working(f"Trying {name}"):
            _, finding = next(results)
        findings[name] = finding
        if not as_json:
            print(f"{name:<13} {finding.status:<8} {finding.detail}", flush=True)
            if finding.fix:
                print(f"{'':<22} {'Run' if finding.status == 'failed' else 'To add it'}: {finding.fix}")
    results.close()
    is_healthy = all(each.status != "failed" for each in findings.values())
    if as_json:
        checks = {name: dataclasses.asdict(each) for name, each in findings.items()}
        print(json.dumps({"healthy": is_healthy, "checks": checks}))
    raise typer.Exit(0 if is_healthy else 1)
