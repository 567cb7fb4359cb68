"""A load in the supervisor: measures and checks what its worker streams."""
