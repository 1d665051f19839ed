"""spark-submit jobs/criteo.py ARGUMENTS runs `featmill criteo ARGUMENTS`."""

import sys

from featmill.cli import main

main(["criteo", *sys.argv[1:]])
