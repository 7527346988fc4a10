"""The loop, and what surrounds it: seeding, restarts, stopping, search and using a fit."""
