"""The parts of `compare`: matching runs, their problems and their steps, and warning of differences."""
