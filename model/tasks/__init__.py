"""A module per task: its head, its loss and how it is scored."""
