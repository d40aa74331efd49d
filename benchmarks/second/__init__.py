"""The same families with other formulas, sizes and dtypes, to expose tuning to the main set."""
