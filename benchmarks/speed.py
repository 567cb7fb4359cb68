"""Prints every speed ratio. Run it on an otherwise idle machine; it takes about half an hour."""

import argparse

from common import header
from diagnostics_cost import diagnostics_cost
from load_speed import load_speed, soak
from search_speed import first_failure, throughput
from trace_speed import trace_speed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--beside", metavar="COMMAND", help='another scheduler to compare with; it must print "N per s"')
arguments = parser.parse_args()
header()
first_failure()
throughput(arguments.beside)
load_speed()
soak()
trace_speed()
diagnostics_cost()
