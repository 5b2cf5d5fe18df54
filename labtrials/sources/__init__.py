"""What a sweep runs: a cell, a function or a hyperopt objective."""
