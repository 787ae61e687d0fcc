"""What Redis keeps of past messages: finding it, exporting it, purging it, and who did what to it."""
