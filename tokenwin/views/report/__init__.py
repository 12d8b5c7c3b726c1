"""The output of `report` and `compare`, in the terminal and as a page."""
