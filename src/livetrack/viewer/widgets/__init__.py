"""Widgets that the live page and the review page both use."""
