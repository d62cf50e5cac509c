"""Rewrite the reference outputs: `python -m tests.golden.regenerate [SCENARIO ...]`.

Run it only after an intended change of results, and give the reason in the commit message. It
prints the differences, and leaves a reference unchanged if it matches within the tolerance.
Read a reference with `xzcat`.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.golden.comparison import (
    find_differences,
    get_reference_path,
    read_reference,
    write_reference,
)
from tests.golden.scenarios import SCENARIOS, run_scenario


def regenerate_reference(name):
    with TemporaryDirectory() as directory:
        outputs = run_scenario(name, Path(directory))
    if get_reference_path(name).exists():
        reference = read_reference(name)
        differences = list(find_differences(outputs, reference, name))
        if not differences and not any(find_differences(reference, outputs, name)):
            print(f"{name}: unchanged")
            return
        print(f"{name}: {len(differences)} values changed", *differences[:5], sep="\n    ")
    write_reference(name, outputs)
    print(f"{name}: written")


if __name__ == "__main__":
    for scenario_name in sys.argv[1:] or SCENARIOS:
        regenerate_reference(scenario_name)
