"""The protocols that models, algorithms and data meet through, and the one ELBO."""
