"""Drives Chromium, offline."""

import os
import re
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --no-first-run --allow-file-access-from-files --disable-quic "
    "--disable-background-networking --disable-component-update --disable-sync"
)


def chromium(page, *flags):
    """Opens the file, and returns what Chromium prints."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    command = [program, *_FLAGS.split(), f"--user-data-dir={page.parent / 'profile'}", *flags]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command.append(page.as_uri())
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout


def printed_pages(html, paper, folder):
    page = folder / "print.html"
    page.write_text(f"{html}<style>@page {{ size: {paper}; }}</style>")
    chromium(page, "--no-pdf-header-footer", f"--print-to-pdf={folder / 'print.pdf'}")
    return len(re.findall(rb"/Type\s*/Page\b", (folder / "print.pdf").read_bytes()))
