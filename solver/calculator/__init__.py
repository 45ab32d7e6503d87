"""One exact calculator: as a tool that models call, and as a check on their arithmetic."""
