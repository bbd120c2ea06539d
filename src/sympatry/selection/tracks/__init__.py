"""From a track of fixes to a table of used and available locations."""
