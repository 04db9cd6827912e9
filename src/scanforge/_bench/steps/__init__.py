"""The suite of `sf.scan`, which times the files of `examples/steps` as they are."""
