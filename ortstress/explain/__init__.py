"""From a failing trial to a finding that a maintainer can act on."""
