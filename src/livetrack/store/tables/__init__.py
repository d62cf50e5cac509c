"""The result tables and the summary.

`tables.Tables` coordinates the other modules. The `*_statistics` modules only compute, and
`points`, `motility`, `fluorescence`, `findings` and `thumbnails` only write their files.
"""
