"""Tests that need another program are skipped without it, and one line says what to install."""

import os
import shutil

import pytest

_PREFIX = "Not installed: "
_PACKAGES = {
    "bwrap": "bubblewrap",
    "codex-acp": "@agentclientprotocol/codex-acp (with npm)",
    "initdb": "postgresql",
    "node": "Node 22",
    "unshare": "util-linux",
}


def need(program, path=None):
    """Where `program` is. CI sets VICTOR_TESTS_NEED_ALL, so that a missing one fails there."""
    if found := shutil.which(program, path=path):
        return found
    give_up = pytest.fail if os.environ.get("VICTOR_TESTS_NEED_ALL") else pytest.skip
    return give_up(_PREFIX + _PACKAGES.get(program, program))


def advice(skipped):
    """The one line for the reports of these skipped tests, or None."""
    reasons = [report.longrepr[2] for report in skipped]
    if missing := [reason.partition(_PREFIX)[2] for reason in reasons if _PREFIX in reason]:
        return f"To run {len(missing)} skipped tests too, install: {', '.join(sorted({*missing}))}."
    return None
