"""What the pages and figures of all commands share."""
