"""Model definitions, written once over the kernel interface."""
