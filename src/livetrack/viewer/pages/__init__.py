"""Pages of the main window, other than the live and review pages."""
