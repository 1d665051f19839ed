"""spark-submit jobs/text.py ARGUMENTS runs `featmill text ARGUMENTS`."""

import sys

from featmill.cli import main

main(["text", *sys.argv[1:]])
