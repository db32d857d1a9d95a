"""The encoder that every task shares, and what it is built from."""
