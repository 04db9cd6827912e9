"""Turn programs into machine code and run it. A back end knows no operator and no library."""
