"""Takes a call of any family to the library of its arrays. No module here knows a family."""
