"""The reference for every score: one plain transformers forward pass in fp32, with no batch or cache."""

import numpy as np


class PlainForward:
    def __init__(self, name):
        import torch
        from transformers import AutoModelForCausalLM

        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()

    def distributions(self, prompt, response, temperature=1):
        """Row i holds the log-prob of every id in the place of response[i]."""
        import torch

        with torch.no_grad():
            logits = self._model(torch.tensor([[*prompt, *response]])).logits[0, len(prompt) - 1 : -1]
        return (logits / temperature).log_softmax(-1).numpy()

    def logprobs(self, prompt, response, temperature=1):
        return self.distributions(prompt, response, temperature)[np.arange(len(response)), response]
