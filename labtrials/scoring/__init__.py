"""Which number is a trial's score. These are functions of facts: they know no library, and have no effects."""
