"""Storage of results: tables, the summary, and the directories of live runs."""
