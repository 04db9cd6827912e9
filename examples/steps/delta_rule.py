"""The delta rule: a matrix that learns, step by step, to map keys to values.

The step never mixes the matrix's rows. Each is a lane, so 64 x 64 is 64 lanes of 64 numbers.
"""

import scanforge as sf


def delta_rule(queries, keys, values, rates, state=0.0):
    """The last matrix [batch, heads, value size, key size] and the answers to the queries.

    `rates` is [batch, time, heads], and the others are [batch, time, heads, size]. Keys should have
    length 1, and rates lie between 0 and 1.
    """

    def read(memory, key):
        return (memory * key[..., None, :]).sum(-1)

    def step(memory, x):
        query, key, value, rate = x
        change = rate[..., None] * (value - read(memory, key))
        memory = memory + change[..., None] * key[..., None, :]
        return memory, read(memory, query)

    return sf.scan(step, state, (queries, keys, values, rates), axis=1)
