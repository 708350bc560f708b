"""From a collection's pseudo-labels to views, and from those to trained heads."""
