"""All that we know of other tuners, with every use of their private names."""
