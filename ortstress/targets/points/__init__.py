"""Makes the lines of the user's code points, and notes what each touches."""
