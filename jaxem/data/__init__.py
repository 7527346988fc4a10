"""Where the rows are, and how a pass reads them."""
