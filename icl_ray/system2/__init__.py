"""Routing, prompts, model back ends, fusion and the answer store."""
