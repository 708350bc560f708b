"""The method of Qi et al., as published."""
