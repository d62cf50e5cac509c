"""Rules that decide on actions from results. This package accesses no device."""
