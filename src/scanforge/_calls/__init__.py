"""From a call's arguments to a checked `Call`, and from that to its results."""
