"""Walks. A thread takes a strip of lanes through time: tile by tile, and in each group by group.

A group is as many neighbouring lanes as a vector has, and a tile some steps.
"""
