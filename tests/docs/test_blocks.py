from importlib import import_module

import pytest

from livetrack.errors import InputError
from tests.docs.pages import PAGES, get_page_name, iter_blocks
from tests.docs.runner import BlockRunner


@pytest.fixture
def run_page(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        import_module("livetrack.cli.demo"), "find_viewer_error", lambda: "No screen."
    )

    def run_page(page):
        with BlockRunner(cli, monkeypatch) as runner:
            for block in iter_blocks(page):
                try:
                    runner.run_block(block)
                except Exception as error:
                    error.add_note(f"In the block at {page}:{block.line}")
                    raise

    return run_page


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_blocks(page))], ids=get_page_name
)
def test_page_blocks_run_without_error(page, run_page):
    run_page(page)


@pytest.mark.parametrize(
    "text",
    [
        "```\nlivetrack plugins\n```",
        "    livetrack plugins",
        "```ruby\nputs 1\n```",
        "```sh\nmake\n```",
        "```sh\nlivetrack analyze clip.avi --out results --scale 0.5\n```",
        "```sh\npip install '.[window]'\n```",
        "```sh\nuv tool install --python 3.14 '.[window]'\n```",
        "```sh\nuv tool install '.[viewer]'\n```",
        "```sh\npython -m benchmarks.figures --all\n```",
        "```toml\n[motility]\nrapid = 30\n```",
        "```text\nNever printed.\n```",
    ],
)
def test_block_runner_fails_for_invalid_or_unsupported_block(text, run_page, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises((AssertionError, InputError)):
        run_page(page)
