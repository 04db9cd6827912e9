"""The mathematics: each operator, written once for every back end and array library."""
