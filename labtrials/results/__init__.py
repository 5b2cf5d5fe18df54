"""A sweep's trials as every view reads them: ranked, labelled and confirmed."""
