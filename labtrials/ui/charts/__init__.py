"""One description of each chart. `svg`, `live` and `ui.figures` only draw what the other modules describe."""
