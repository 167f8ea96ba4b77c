"""What is audited: the systems, the people who are scored, and their vectors."""
