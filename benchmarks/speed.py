"""Prints every speed ratio. Run it on an otherwise idle machine; it takes about 45 minutes."""

from common import header
from diagnostics_cost import diagnostics_cost
from load_speed import load_speed, soak
from search_speed import first_failure, throughput
from trace_speed import trace_speed
from trial_cost import trial_cost

header()
first_failure()
throughput()
trial_cost()
load_speed()
soak()
trace_speed()
diagnostics_cost()
