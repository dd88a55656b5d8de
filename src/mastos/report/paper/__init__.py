"""The report for a paper or a governance board: tables, figures, methods and the TRIPOD+AI checklist."""
