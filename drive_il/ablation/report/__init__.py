"""A study's findings, tables, figures and HTML report."""
