"""Plait's glue to the Hugging Face ecosystem. The engine runs it, never in a training step."""
