"""`python -m labtrials`."""

import sys

from labtrials.api.cli import main

sys.exit(main())
