"""The rule metrics: plain functions from a reference and an answer to named figures."""
