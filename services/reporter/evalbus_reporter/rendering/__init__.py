"""A report for people: the verdict, plots, a page, and summaries for a pull request."""
