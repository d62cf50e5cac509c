"""Generate the manual's key tables and command reference: `python -m tests.docs.generate`.

A page marks a generated section with `<!-- generated: keys SECTION,... -->` or
`<!-- generated: commands core -->`, and ends it with `<!-- end -->`.
"""

import ast
import inspect
import json
import re
import textwrap
from collections import Counter
from itertools import pairwise
from typing import get_args, get_origin

from typer.main import get_command

from livetrack.cli import app
from livetrack.cli.plugins import register_plugin_commands
from livetrack.core.entry_points import list_entry_points
from livetrack.core.settings import Settings
from livetrack.experiment.schema import Experiment
from livetrack.lab import SampleRecord
from livetrack.pipeline.preset import Preset
from livetrack.profile import Profile
from livetrack.rules.actions import AnyAction
from livetrack.simulate.scene import Scene
from livetrack_morphology.criteria import Limits
from tests.docs.pages import PAGES

SECTION_PATTERN = re.compile(r"(<!-- generated: (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
MIN_COMMON_OPTION_COUNT = 2


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def read_field_docstrings(model):
    docstrings = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Settings):
            body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body
            for field, following in pairwise(body):
                if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                    docstrings[field.target.id] = following.value.value
    return docstrings


def find_nested_model(annotation):
    """Return the settings model inside an annotation, and its key suffix."""
    if annotation == AnyAction:  # The actions have their own page.
        return None
    if inspect.isclass(annotation) and issubclass(annotation, Settings):
        return annotation, ""
    for argument in get_args(getattr(annotation, "__value__", annotation)):
        if nested := find_nested_model(argument):
            return nested[0], ".NAME" * (get_origin(annotation) is dict) + nested[1]
    return None


def format_default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if not isinstance(value, bool | int | float | str | tuple) or value in ("", ()):
        return ""
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"


def iter_key_rows(model, prefix="", names=None):
    docstrings = read_field_docstrings(model)
    for name in names or model.model_fields:
        field = model.model_fields[name]
        key = prefix + (field.alias or name)
        nested = find_nested_model(field.annotation)
        assert nested or name in docstrings, f"{model.__name__}.{name} has no docstring"
        if not nested or (name in docstrings and not names):
            yield f"`{key}`", format_default(field), docstrings[name]
        if nested:
            yield from iter_key_rows(nested[0], f"{key}{nested[1]}.")


def format_keys(sections):
    rows = []
    for section in sections.split(","):
        root, _, name = section.partition(".")
        if root == "plugins":
            kinds = "detector", "associator", "analyser"
            points = {point.name: point for kind in kinds for point in list_entry_points(kind)}
            rows += iter_key_rows(points[name].load().Options, f"{section}.")
        else:
            model = {
                "preset": Preset,
                "profile": Profile,
                "scene": Scene,
                "limits": Limits,
                "record": SampleRecord,
                "experiment": Experiment,
            }[root]
            rows += iter_key_rows(model, names=name and [name])
    return format_table(["Key", "Default", "Meaning"], rows)


def list_parameter_rows(command):
    """Return the name and the help text of each argument and option."""
    rows = []
    for parameter in command.params:
        if getattr(parameter, "hidden", False):
            continue
        is_option = parameter.param_type_name == "option"
        name = (
            ", ".join(parameter.opts)
            if is_option
            else (parameter.metavar or parameter.name).upper()
        )
        text = parameter.help or ""
        if type(parameter.default) in (int, float, str) and parameter.default != "":
            text += f" Default: `{parameter.default}`."
        rows.append((f"`{name}`", text))
    return rows


def iter_commands(command, path=()):
    if path:
        yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from iter_commands(child, (*path, name))


def format_commands(scope):
    register_plugin_commands(app, ["--help"])
    plugin_names = {point.name for point in list_entry_points("command")}
    scopes = dict.fromkeys(plugin_names, "plugins") | {"samples": "samples"}
    commands = {
        path: command
        for path, command in iter_commands(get_command(app))
        if scopes.get(path[0], "core") == scope
    }
    counts = Counter(row for command in commands.values() for row in list_parameter_rows(command))
    common_rows = {}
    for row, count in counts.most_common():
        if count >= MIN_COMMON_OPTION_COUNT and row[0].startswith("`-"):
            common_rows.setdefault(row[0], row)
    text = "## Common options\n\n" + format_table(["Option", "Meaning"], common_rows.values())
    for path, command in commands.items():
        rows = list_parameter_rows(command)
        common_names = [row[0] for row in rows if row in common_rows.values()]
        rows = [row for row in rows if row not in common_rows.values()]
        summary = " ".join((command.help or "").split())
        if common_names:
            summary += f" Accepts {', '.join(common_names)}."
        if len(path) == 1:
            text += f"\n## {path[0]}\n\n{summary}\n" + "\n" * bool(rows or len(path))
            text += "".join(f"- {name}: {description}\n" for name, description in rows)
        else:
            text += f"- **{' '.join(path)}**: {summary}\n"
            text += "".join(f"  - {name}: {description}\n" for name, description in rows)
    return re.sub(r"\n{3,}", "\n\n", text) + "\n"


def render_page(page):
    """Return the text of a page with its generated sections up to date."""
    formatters = {"keys": format_keys, "commands": format_commands}
    return SECTION_PATTERN.sub(
        lambda match: f"{match[1]}{formatters[match[2]](match[3]).rstrip()}\n\n{match[4]}",
        page.read_text("utf-8"),
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page), "utf-8", newline="\n")
