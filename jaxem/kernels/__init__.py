"""Array operations whose best form depends on the device."""
