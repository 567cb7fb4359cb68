"""The error of this package. The maker adds the place in the scenario."""


class Unfit(Exception):
    """What is wrong with a given value, as the end of a sentence that begins with its place."""
