"""CPU time of the sample archive: `python -m benchmarks.archive [SAMPLE_COUNT]`."""

import sys
import time
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.tables import print_table
from livetrack import lab
from tests.support.samples import capture_sample

SAMPLES_PER_DAY = 20


def write_archive(directory, sample_count):
    """Copy the record and summary of a sample of ten fields, with other names and subjects."""
    fields = [(25, 20)] * 5
    template = capture_sample(directory / "demo", fields, fields, name="NAME", subject_id="SUBJECT")
    texts = {
        name: (template.directory / name).read_text("utf-8")
        for name in ("sample.json", "summary.json")
    }
    for index in range(sample_count):
        day = date(2025, 1, 1) + timedelta(days=index // SAMPLES_PER_DAY)
        (sample_directory := directory / day.isoformat() / f"S{index}").mkdir(parents=True)
        for name, text in texts.items():
            renamed = text.replace("NAME", f"S{index}").replace("SUBJECT", f"P{index // 4}")
            (sample_directory / name).write_text(renamed, "utf-8")


def measure_ms(function):
    start_s = time.process_time()
    function()
    return f"{1000 * (time.process_time() - start_s):,.0f}"


def main():
    sample_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with TemporaryDirectory() as name:
        write_archive(Path(name), sample_count)
        archive = lab.Archive(name)
        operations = {
            "Build the index": archive.refresh_index,
            "Check it for changes": archive.refresh_index,
            "Search for a word": lambda: archive.search_samples("s123"),
            "Find a subject": lambda: archive.search_samples(subject_id="P42"),
            "List the newest 500": lambda: archive.search_samples(limit=500),
            "List all": archive.search_samples,
            "Export all as CSV": lambda: lab.write_sample_table(
                archive.search_samples(), Path(name) / "samples.csv"
            ),
        }
        rows = ([label, measure_ms(function)] for label, function in operations.items())
        print_table([f"{sample_count:,} samples", "CPU time, ms"], rows)
        assert len(archive.search_samples()) == sample_count


if __name__ == "__main__":
    main()
