"""HTML pages, plots and text summaries."""
