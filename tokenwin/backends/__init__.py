"""SGLang, vLLM and in-process models behind one protocol, which takes and returns token ids."""
