"""From raw data to examples (`prepare`), and from examples to adapters (`train`)."""
