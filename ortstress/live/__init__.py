"""The attach socket, over a small target interface. Only hub.py needs more than the standard library and numpy."""
