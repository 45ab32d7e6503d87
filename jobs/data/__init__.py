"""Problems, from the Hub or from a file."""
