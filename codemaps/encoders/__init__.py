"""Pixels to lex encodings."""
