"""What each command does, with its settings, its inputs and its output folder."""
