"""`python -m labtrials`."""

import sys

from labtrials.front.cli import main

sys.exit(main())
