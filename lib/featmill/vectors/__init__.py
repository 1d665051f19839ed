"""Word-vector tables: reading, sharing and looking them up, and turning text into features."""
