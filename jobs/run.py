"""spark-submit jobs/run.py ARGUMENTS runs `featmill run ARGUMENTS`."""

import sys

from featmill.cli import main

main(["run", *sys.argv[1:]])
