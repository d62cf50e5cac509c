"""Run the benchmarks that the manual quotes, and write their output into its pages.

    python -m benchmarks.figures [PART...] [--list] [--page FILE]

A page holds a benchmark's output between a comment with the command and a comment "end". A PART is
a prefix of a name that --list prints, such as `motility` or `accuracy.visem`. Without --page, the
accuracy pages are measured.
"""

import argparse
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
ACCURACY_PAGES = [
    ROOT / "docs" / "validation" / f"{name}.md"
    for name in ("tracking", "optics", "motility", "flagellum", "imaging-and-control", "plugins")
]
OUTPUT_PATTERN = re.compile(
    r"^<!-- (?P<command>python -m benchmarks\.[^\n]+?) -->\n(?P<output>.*?)^<!-- end -->$",
    re.MULTILINE | re.DOTALL,
)


def list_commands(page):
    """Return the page's benchmark commands, by part name."""
    commands = (match["command"] for match in OUTPUT_PATTERN.finditer(page.read_text("utf-8")))
    return {".".join(command.split(".", 1)[1].split()): command for command in commands}


def run_benchmark(command):
    """Return the command's output, or None if it fails."""
    arguments = [sys.executable, "-X", "utf8", *shlex.split(command)[1:]]
    completed = subprocess.run(arguments, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
    return None if completed.returncode else completed.stdout.strip() or None


def replace_output(page, command, output):
    def format_section(match):
        if match["command"] != command:
            return match[0]
        return f"<!-- {command} -->\n{output}\n\n<!-- end -->"

    # Read the page again, to preserve edits made during a long measurement.
    text = OUTPUT_PATTERN.sub(format_section, page.read_text("utf-8"))
    page.write_text(text, "utf-8", newline="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--list", action="store_true", help="print the parts without running them")
    parser.add_argument("--page", type=Path)
    options = parser.parse_args()
    parts = {
        name: (page, command)
        for page in ([options.page] if options.page else ACCURACY_PAGES)
        for name, command in list_commands(page).items()
    }
    prefixes = tuple(options.parts) or ("",)
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in parts):
            parser.error(f"unknown part {prefix!r}; expected one of: {', '.join(parts)}")
    failed_names = []
    for name in (name for name in parts if name.startswith(prefixes)):
        print(name, flush=True)
        if options.list:
            continue
        page, command = parts[name]
        start_s = time.monotonic()
        if (output := run_benchmark(command)) is None:
            failed_names.append(name)
        else:
            replace_output(page, command, output)
            print(f"\n{output}\n\nElapsed: {time.monotonic() - start_s:.0f} s.\n", flush=True)
    if failed_names:
        sys.exit(f"These parts failed, and their output is unchanged: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
