"""Scan kernels.

A line is cut into chunks, from its start. A schedule (`packed`, `columns` or `runs`) scans a
chunk on its own, and combines each of its prefixes with the carry: all that came before the
chunk. The carry is a pairwise tree over the chunks' totals (`carries`). No chain of combines is
longer than a chunk's, so the error grows with the logarithm of the length, and the order is the
same whether one thread walks the line or many share it (`blocks`).

Two kinds of state get a cheaper form: scaled products (`products`) and flags (`flags`).
A recurrence whose gates grow is walked again in order (`growth`).
"""
