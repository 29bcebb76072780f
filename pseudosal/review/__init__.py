"""`pseudosal review`: the server and its page."""
