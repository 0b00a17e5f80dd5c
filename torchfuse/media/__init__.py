"""Image files and their pairing. No maths."""
