"""Stands in for the package where Mooncake is not installed. It has only the module `engine`."""
