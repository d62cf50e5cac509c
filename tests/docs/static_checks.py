"""Static checks of the manual's commands that a test cannot run."""

import ast
import re
import tomllib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from typer.main import get_command

from livetrack.cli import app
from livetrack.cli.plugins import register_plugin_commands
from tests.docs.pages import ROOT, split_commands

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
GROUPS = PROJECT["dependency-groups"]
PYTHON_VERSION = (ROOT / ".python-version").read_text("utf-8").strip()
UNIT = ROOT / "systemd" / "livetrack@.service"


def resolve_command(arguments):
    """Return the command that the arguments name, and the remaining arguments."""
    register_plugin_commands(app, arguments)
    return _find_subcommand(get_command(app), arguments)


def check_livetrack_arguments(tokens):
    command, arguments = resolve_command(tokens[1:])
    command.make_context(tokens[0], arguments)


def check_pip_install(tokens):
    """Check that each requirement is an extra of this project or a development dependency."""
    valid_names = {re.match(r"[\w-]+", each)[0] for group in GROUPS.values() for each in group}
    for requirement in tokens[2:]:
        if extras := re.fullmatch(r"\.(?:\[(.*)\])?", requirement):
            names = set(filter(None, (extras[1] or "").split(",")))
            assert names <= PROJECT["project"]["optional-dependencies"].keys()
        else:
            assert requirement in valid_names - {"livetrack"} | {"uv"}


def check_tool_install(tokens):
    """Check the Python version, which uv does not read from the project, and the extras."""
    assert "--python" in tokens
    assert tokens[tokens.index("--python") + 1] == PYTHON_VERSION
    extras = re.fullmatch(r"(?:\.|livetrack)\[(.*)\](?: @ git\+\S+)?", tokens[-1])[1].split(",")
    assert set(extras) <= PROJECT["project"]["optional-dependencies"].keys()
    if "gpu" in extras:
        excludes = ROOT / tokens[tokens.index("--excludes") + 1]
        assert "onnxruntime" in excludes.read_text("utf-8").splitlines()


def check_gpu_overlay(tokens):
    """Check that `--with` names the requirement of the gpu extra, and that the command parses."""
    assert PROJECT["project"]["optional-dependencies"]["gpu"][0].startswith(tokens[3])
    check_livetrack_arguments(tokens[4:])


def check_system_libraries(tokens):
    """Check that the list includes every library that CI installs for Qt."""
    needed = re.findall(r"\blib[\w.-]+\d\b", (ROOT / ".ci" / "run").read_text("utf-8"))
    assert needed
    assert set(needed) <= set(tokens)


def check_pytest_requirement(_):
    assert any(requirement.startswith("pytest>=") for requirement in GROUPS["dev"])


def check_module_arguments(tokens):
    """Check that the module has each option and part. Benchmarks must also import."""
    if "--group" in tokens:
        assert tokens[tokens.index("--group") + 1] in GROUPS
    name, *arguments = tokens[tokens.index("-m") + 1 :]
    if name.startswith("benchmarks."):
        import_module(name)
    nodes = list(ast.walk(ast.parse(Path(find_spec(name).origin).read_text("utf-8"))))
    valid_names = {node.value for node in nodes if isinstance(node, ast.Constant)}
    valid_names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    valid_names |= {
        f"--{node.arg.replace('_', '-')}" for node in nodes if isinstance(node, ast.arg)
    }
    for before, token in zip(["", *arguments], arguments, strict=False):
        if token.startswith("--") or (
            token.isidentifier() and token.islower() and before[:2] != "--"
        ):
            assert token in valid_names


def check_dask_arguments(tokens):
    module = import_module(f"distributed.cli.dask_{tokens[1]}")
    module.main.make_context(tokens[1], tokens[2:])


def check_systemd_paths(tokens):
    """Check that installed files exist, and that their destinations match the unit."""
    for token in tokens:
        if token.startswith("systemd/"):
            assert (ROOT / token).exists()
        elif prefix := re.match(r"/(opt|etc)/livetrack", token):
            assert prefix[0] in UNIT.read_text("utf-8")
        elif "@" in token:
            assert token.partition("@")[0] == UNIT.stem.removesuffix("@")


def check_batch_file(code):
    lines = re.findall(r"\\Scripts\\(livetrack .*?) >>", code)
    assert lines
    for tokens in split_commands("\n".join(lines)):
        check_livetrack_arguments(tokens)


def check_scheduled_task(code):
    assert r"-Execute C:\livetrack\casa.cmd" in code


COMMANDS = {
    # They need the network, root or the whole suite.
    r"pip install ": check_pip_install,
    r"uv tool install ": check_tool_install,
    r"uv run --with onnxruntime-gpu": check_gpu_overlay,
    r"sudo apt install ": check_system_libraries,
    r"\.ci/(run|windows)$": lambda tokens: (ROOT / tokens[0]).stat(),
    r"uv run python -m tests\.": check_module_arguments,
    r"uv run pytest$": check_pytest_requirement,
    r"(\S+ uv venv|uv pip install) .*/opt/": check_systemd_paths,
    r"(install -|system(d-sysusers|ctl )|journalctl )": check_systemd_paths,
    # They take minutes, and training needs PyTorch.
    r"livetrack (neural|morphology|embryo) train (?!.*lvq)": check_livetrack_arguments,
    r"(\w+=\S+ )?(uv run .*)?python -m (benchmarks|training)\.": check_module_arguments,
    # They never end. An in-process cluster replaces them.
    r"dask (scheduler|worker) ": check_dask_arguments,
}
LANGUAGES = {"bat": check_batch_file, "powershell": check_scheduled_task}
"""They need Windows."""


def _find_subcommand(command, arguments):
    if arguments and arguments[0] in getattr(command, "commands", {}):
        return _find_subcommand(command.commands[arguments[0]], arguments[1:])
    return command, list(arguments)
