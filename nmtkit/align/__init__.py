"""Word alignments and attention, as links, heat maps and pages."""
