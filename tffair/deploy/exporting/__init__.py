"""Writes runs for servers, and checks what it wrote. Each format has a package of its own."""
