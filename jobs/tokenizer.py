"""spark-submit jobs/tokenizer.py ARGUMENTS runs `featmill tokenizer ARGUMENTS`."""

import sys

from featmill.cli import main

main(["tokenizer", *sys.argv[1:]])
