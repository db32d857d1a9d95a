"""The pretrained networks that look at pictures."""
