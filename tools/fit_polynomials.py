"""Fit the polynomials of the elementary functions and print them as a module.

python tools/fit_polynomials.py > src/scanforge/_expr/polynomials.py
"""

import mpmath as mp
import numpy as np

mp.mp.dps = 60


def exp_tail(r):
    return mp.hyp1f1(1, 3, r) / 2


def log_tail(f):
    return -mp.hyp2f1(1, 2, 3, -f) / 2


def atanh_tail(z):
    return 2 * mp.hyp2f1(1, 1.5, 2.5, z) / 3


def tanh_tail(z):
    return (mp.tanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def sin_tail(z):
    return -mp.hyper([1], [2, 2.5], -z / 4) / 6


def cos_tail(z):
    return -mp.hyper([1], [1.5, 2], -z / 4) / 2


def atan_tail(z):
    return -mp.hyp2f1(1, 1.5, 2.5, -z) / 3


# name, meaning, function, interval, number of terms for each width
FITS = [
    ("EXP", "exp(r) = 1 + r + r^2 P(r)", exp_tail, (-0.3466, 0.3466), {32: 5, 64: 10}),
    ("WIDE_EXP", "exp(r) = 1 + r + r^2 P(r)", exp_tail, (-0.3466, 0.6932), {32: 6, 64: 12}),
    ("LOG", "log(1 + f) = f + f^2 P(f)", log_tail, (-0.293, 0.4143), {32: 8}),
    ("LOG1P", "log(1 + f) = f + f^2 P(f)", log_tail, (0, 1), {32: 9}),
    ("TANH", "tanh(r) = r + r^3 P(r^2)", tanh_tail, (0, 0.3907), {32: 5, 64: 12}),
    ("ATANH", "2 atanh(s) = 2 s + s^3 P(s^2)", atanh_tail, (0, 0.02944), {64: 7}),
    ("SIN", "sin(r) = r + r^3 P(r^2)", sin_tail, (0, 2.468), {32: 4, 64: 8}),
    ("COS", "cos(r) = 1 + r^2 P(r^2)", cos_tail, (0, 2.468), {32: 5, 64: 8}),
    ("ATAN", "atan(r) = r + r^3 P(r^2)", atan_tail, (0, 1), {32: 8, 64: 20}),
]

print('"""Chebyshev fits by float width, highest power first. Made by tools/fit_polynomials.py."""')
for name, meaning, function, interval, terms in FITS:
    print(f"\n# {meaning}, with P fitted on {list(interval)}\n{name} = {{")
    for bits, count in terms.items():
        print(f"    {bits}: (")
        for coefficient in mp.chebyfit(function, interval, count):
            print(f"        {np.dtype(f'float{bits}').type(coefficient)!s},")
        print("    ),")
    print("}")
