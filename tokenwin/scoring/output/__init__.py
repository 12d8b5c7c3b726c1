"""Where a run goes: its file, its progress and the count of what it lacks."""
