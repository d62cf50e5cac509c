import sys
from importlib.metadata import entry_points

import pytest

from tests.public_api.names import load_names


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    """Install the third-party plugin of `data/python.toml` for one test module."""
    directory = tmp_path_factory.mktemp("site")
    for name, text in load_names("python")["plugin_files"].items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        yield directory
    sys.modules.pop("api_probe", None)


@pytest.fixture(scope="session")
def run_command():
    """Return a function that runs the console script in this process and asserts exit code 0."""
    main = entry_points(group="console_scripts")["livetrack"].load()

    def run_main(*arguments):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(sys, "argv", ["livetrack", *map(str, arguments)])
            with pytest.raises(SystemExit) as exit_info:
                main()
        assert not exit_info.value.code

    return run_main
