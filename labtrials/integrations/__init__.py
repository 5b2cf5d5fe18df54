"""All that we know of the libraries that trials use, one file for each. None is imported unless the user did."""
