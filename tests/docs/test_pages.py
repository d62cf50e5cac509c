import re
import subprocess
import sys

import pytest

import livetrack
from benchmarks import figures
from tests.docs import static_checks
from tests.docs.generate import render_page
from tests.docs.pages import (
    PAGES,
    ROOT,
    find_inline_tokens,
    get_page_name,
    parse_tokens,
    split_commands,
)

INDEX = ROOT / "docs" / "README.md"


def iter_link_targets(page):
    """Yield the file and the anchor of each local link."""
    links = [link.attrs["href"] for link in find_inline_tokens(page, "link_open")]
    for link in links + [image.attrs["src"] for image in find_inline_tokens(page, "image")]:
        path, _, anchor = link.partition("#")
        if "://" not in link:
            yield (page.parent / path).resolve() if path else page, anchor


def find_anchors(page):
    parts = parse_tokens(page)
    headings = (parts[n + 1].content for n, part in enumerate(parts) if part.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve_to_existing_files_and_anchors():
    anchors_by_page = {page: find_anchors(page) for page in PAGES}
    broken = [
        (get_page_name(page), path.name, anchor)
        for page in PAGES
        for path, anchor in iter_link_targets(page)
        if not path.exists() or (anchor and anchor not in anchors_by_page[path])
    ]
    assert not broken


def test_generated_sections_match_the_code():
    outdated = [
        get_page_name(page) for page in PAGES if render_page(page) != page.read_text("utf-8")
    ]
    assert not outdated, "Run `uv run python -m tests.docs.generate`."


def test_index_lists_every_page():
    pages = {page for page in PAGES if page.is_relative_to(INDEX.parent)}
    assert pages - {path for path, _ in iter_link_targets(INDEX)} == {INDEX}


def test_pages_named_in_source_exist():
    files = [file for part in ("src", "plugins") for file in (ROOT / part).rglob("*.py")]
    texts = (file.read_text("utf-8") for file in [*files, static_checks.UNIT])
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert named <= set(map(get_page_name, PAGES))


def test_inline_commands_use_existing_options():
    spans = {span.content for page in PAGES for span in find_inline_tokens(page, "code_inline")}
    for tokens in split_commands(
        "\n".join(span for span in spans if span.startswith("livetrack "))
    ):
        command, arguments = static_checks.resolve_command(tokens[1:])
        options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert set(arguments if hasattr(command, "commands") else ()) <= options, tokens
        assert {token for token in arguments if token.startswith("--")} <= options, tokens


def test_validation_tables_name_their_benchmark():
    for page in figures.ACCURACY_PAGES:
        assert "\n|" not in figures.OUTPUT_PATTERN.sub("", page.read_text("utf-8"))
    for page in PAGES:
        for tokens in split_commands("\n".join(figures.list_commands(page).values())):
            static_checks.check_module_arguments(tokens)


def test_figures_command_rewrites_output_only_on_success(tmp_path, monkeypatch):
    good, bad = "python -m benchmarks.figures --list", "python -m benchmarks.absent"
    page = tmp_path / "page.md"
    page.write_text("".join(f"Text\n<!-- {each} -->\nold\n<!-- end -->\n" for each in (good, bad)))
    monkeypatch.setattr(sys, "argv", ["figures", "--page", str(page)])
    with pytest.raises(SystemExit, match="absent"):
        figures.main()
    new, unchanged = (
        figure["output"] for figure in figures.OUTPUT_PATTERN.finditer(page.read_text("utf-8"))
    )
    names = [name for path in figures.ACCURACY_PAGES for name in figures.list_commands(path)]
    assert (new.split(), unchanged) == (names, "old\n")
    assert page.read_text("utf-8").count("Text\n") == 2


def test_readme_figures_match_validation_pages():
    readme = (ROOT / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| \[.*?\]\(([^#)]+).*?\|(.*)", readme, re.MULTILINE)
    assert rows
    for path, quoted in rows:
        measured = re.findall(r"\d+(?:\.\d+)?", (ROOT / path).read_text("utf-8"))
        assert set(re.findall(r"\d+(?:\.\d+)?", quoted)) <= set(measured), quoted


def test_top_level_names_resolve_and_are_documented():
    page = (ROOT / "docs" / "reference" / "python-api.md").read_text("utf-8")
    for name in livetrack.__all__:
        assert getattr(livetrack, name).__name__ == name
        assert re.search(rf"`(livetrack\.)?{name}[`(]", page)
    assert not hasattr(livetrack, "Pipelines")


def test_package_import_does_not_load_numpy():
    check = "import sys, livetrack; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
