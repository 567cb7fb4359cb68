"""`ortstress sweep`: a short run of each of many models, in one report."""
