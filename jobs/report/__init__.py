"""From stored runs to comparisons, tables, figures and report.html."""
