"""Work from files to files."""
