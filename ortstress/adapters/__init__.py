"""Where ortstress joins itself to code that it does not own."""
