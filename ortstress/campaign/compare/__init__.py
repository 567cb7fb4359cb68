"""`ortstress compare`: the same inputs on two releases."""
