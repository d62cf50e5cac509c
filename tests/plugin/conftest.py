import pytest

CLASS_NAMES_BY_GROUP = {
    "detectors": {"spots": "SpotDetector", "invalid_output": "InvalidOutputDetector"},
    "associators": {"wrapped_jpdaf": "JpdafAssociator", "wrong_length": "WrongLengthAssociator"},
    "analysers": {
        "count": "CountingAnalyser",
        "slow": "SlowAnalyser",
        "raising": "RaisingAnalyser",
        "exiting": "ExitingAnalyser",
        "hanging": "HangingAnalyser",
        "undeclared": "UndeclaredKeyAnalyser",
        "paths": "PathOptionsAnalyser",
    },
    "actions": {"fail": "FailingAction", "touch": "TouchAction", "aim": "AimAction"},
    "commands": {},
}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Install `sample_plugins` and two unloadable entry points per group; return the directory."""
    site_directory = tmp_path / "site"
    metadata_directory = site_directory / "sample-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    metadata = "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n"
    (metadata_directory / "METADATA").write_text(metadata)
    lines = []
    for group, class_names in CLASS_NAMES_BY_GROUP.items():
        lines += [f"[livetrack.{group}]", "absent = no_such_module:Plugin", "wrong = math:pi"]
        lines += [
            f"{name} = tests.plugin.sample_plugins:{class_name}"
            for name, class_name in class_names.items()
        ]
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(site_directory)
    return site_directory
