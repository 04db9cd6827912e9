"""The benchmark behind `scanforge bench`.

A new function needs a row in `functions`, a reference in `references` and a line in each peer that
has it. A new peer is one class in `contenders`; a new set of shapes is one generator in `suites`.
A new example of `sf.scan` needs its inputs, a model and its shapes in `steps`.
What the benchmark page shows is listed in `full_run`.
"""
