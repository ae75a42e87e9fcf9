"""For those who publish a quant: `convertible`, and the comparison of `--source`."""
