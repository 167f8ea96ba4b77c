"""Writes runs for servers, and checks what it wrote."""
