"""Plait's glue to the Hugging Face ecosystem. The engine runs it; it is never in a training step."""
