"""The public constructors and samplers: arguments in, nodes out."""
