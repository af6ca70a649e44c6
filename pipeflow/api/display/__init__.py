"""Datasets as people see them: the chain, the plan and previews, as text and as HTML."""
