"""States in, scores out: the teacher, the student, the hazard model, baselines and controls."""
