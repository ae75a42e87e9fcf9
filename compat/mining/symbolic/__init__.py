"""The formulas that the miners build, and how the support table writes them."""
