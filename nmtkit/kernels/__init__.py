"""The hot operations: a torch reference and tuned forms behind one interface."""
