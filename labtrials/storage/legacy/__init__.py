"""All that reads what earlier releases stored. Each format is turned into the next, and then read as today's."""
