"""Prints THIRD-PARTY-NOTICES.txt: the licences of the crates that are linked into a wheel."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TARGETS = [
    "aarch64-apple-darwin",
    "aarch64-unknown-linux-gnu",
    "x86_64-pc-windows-msvc",
    "x86_64-unknown-linux-gnu",
]

PREAMBLE = """\
riata's compiled module contains the Rust crates listed below, and Rust's standard library
(MIT OR Apache-2.0). Where a crate offers a choice of licences, riata takes it under the MIT licence.
A crate that ships no licence text is under the MIT licence as worded in riata's LICENSE, with the
copyright held by the authors named here.

Each crate is used unmodified, and its source is available from the repository given.

This file is written by `make notices`.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], encoding="utf-8")


def linked_crates() -> list[dict]:
    """The metadata of each crate from outside the workspace that the bindings link, on any target."""
    targets = [f"--target={target}" for target in TARGETS]
    tree = cargo("tree", "-p", "riata-bindings", "-e", "normal,no-proc-macro", "--prefix=none", *targets)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    platforms = [f"--filter-platform={target}" for target in TARGETS]
    crates = json.loads(cargo("metadata", "--format-version=1", *platforms))["packages"]
    return [
        crate for crate in crates if crate["source"] and (crate["name"], f"v{crate['version']}") in linked
    ]


def licence_files(crate: dict) -> list[Path]:
    """The crate's notices, less the licences that it offers as alternatives to MIT."""
    files = sorted(Path(crate["manifest_path"]).parent.iterdir())
    notices = [file for file in files if file.name.upper().startswith(("LICENSE", "COPYING", "NOTICE"))]
    if "MIT" not in crate["license"] or "AND" in crate["license"]:
        return notices
    return [file for file in notices if not any(word in file.name.upper() for word in ("APACHE", "ZLIB"))]


def main() -> None:
    entries, users = set(), defaultdict(set)
    for crate in linked_crates():
        # Addresses are no part of a notice.
        authors = ", ".join(author.partition(" <")[0] for author in crate["authors"])
        entries.add(" | ".join(filter(None, [crate["name"], crate["license"], authors, crate["repository"]])))
        for file in licence_files(crate):
            users[file.read_text(encoding="utf-8").strip()].add(f"{crate['name']} ({file.name})")
    rule = "=" * 100
    texts = sorted(f"\n{rule}\n{', '.join(sorted(names))}\n{rule}\n\n{text}" for text, names in users.items())
    sys.stdout.buffer.write("\n".join([PREAMBLE, *sorted(entries), *texts, ""]).encode())


if __name__ == "__main__":
    main()
