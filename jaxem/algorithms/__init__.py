"""EM variants. None of them sees data: each asks for a pass and is handed its expectation."""
