"""This process as the LTTng-UST provider `ortstress`. A wrapped program imports it, so it needs only Python."""

# Holds the path of the provider's library, for the processes of a wrapped program.
LIBRARY_VARIABLE = "ORTSTRESS_LTTNG"
