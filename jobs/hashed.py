"""spark-submit jobs/hashed.py ARGUMENTS runs `featmill hashed ARGUMENTS`."""

import sys

from featmill.cli import main

main(["hashed", *sys.argv[1:]])
