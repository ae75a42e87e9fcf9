"""Rules for models that Ollama loads with its own engine, or changes before llama.cpp sees them."""
