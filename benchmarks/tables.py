"""Markdown tables on standard output, in the form that the manual quotes."""

import numpy as np


def print_header(headings):
    print(f"| {' | '.join(map(str, headings))} |\n{'|---' * len(headings)}|")


def print_row(values, *, nan_text="nan"):
    """Print one row. Floats have one decimal place."""

    def format_value(value):
        if not isinstance(value, float):
            return str(value)
        return nan_text if np.isnan(value) else f"{value:.1f}"

    print(f"| {' | '.join(map(format_value, values))} |", flush=True)


def print_table(headings, rows, *, nan_text="nan"):
    """Print a blank line and a table. `rows` may be lazy: each is printed when it is ready."""
    print()
    print_header(headings)
    for row in rows:
        print_row(row, nan_text=nan_text)


def print_table_with_means(headings, values_by_name):
    """Print one row per name, with the mean of its values in an additional column."""
    rows = ([name, *values, np.mean(values)] for name, values in values_by_name.items())
    print_table([*headings, "Mean"], rows)
