"""The support table: what each build of each runtime supports, as mined facts and formulas."""
