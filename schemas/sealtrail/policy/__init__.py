"""The policy file: which agents hold which role, and what each role may use."""
