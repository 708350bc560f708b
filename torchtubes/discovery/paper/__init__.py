"""The method of Qi et al. docs/discovery.md names the departures."""
