"""The method of the default and offline presets."""
