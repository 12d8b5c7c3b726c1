"""The reference for every score: one plain transformers forward pass in fp32, with no batch or cache."""

import io

import numpy as np


class PlainForward:
    def __init__(self, name, adapter=None):
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

        sees = hasattr(AutoConfig.from_pretrained(name), "vision_config")
        kind = AutoModelForImageTextToText if sees else AutoModelForCausalLM
        self._model = kind.from_pretrained(name, dtype=torch.float32).eval()
        self._is_qwen_vl = sees and "qwen" in self._model.config.model_type
        if adapter:
            from peft import PeftModel

            self._model = PeftModel.from_pretrained(self._model, adapter)

    def distributions(self, prompt, response, temperature=1):
        """Row i holds the log-prob of every id in the place of response[i]."""
        logits = self._logits([*prompt, *response])[len(prompt) - 1 : -1]
        return (logits / temperature).log_softmax(-1).numpy()

    def next_logprobs(self, ids):
        return self._logits(ids)[-1].log_softmax(-1).numpy()

    def logprobs(self, prompt, response, temperature=1):
        return self.distributions(prompt, response, temperature)[np.arange(len(response)), response]

    def _logits(self, ids):
        import torch

        # In transformers 4, Qwen's own positions fail on an image token without an image.
        positions = {"position_ids": torch.arange(len(ids))[None]} if self._is_qwen_vl else {}
        with torch.no_grad():
            if "dynamic" in str(getattr(self._model.config, "rope_scaling", None)):
                self._model(torch.tensor([[0]]))  # forgets the longest pass so far
            return self._model(torch.tensor([ids]), use_cache=False, **positions).logits[0]


def bucketed(logprobs, ids):
    """A whole distribution as the chances of these ids, and of all others together."""
    chances = np.exp(logprobs.astype(np.float64))
    return np.append(chances[ids], np.delete(chances, ids).sum())


def top_k_measures(student, teacher, k):
    """Each top-k column of `tokens()`, by scipy from the two models' whole distributions."""
    from scipy.spatial.distance import jensenshannon
    from scipy.stats import entropy

    rows = []
    for p, q in zip(student, teacher, strict=True):
        of_p, of_q = np.argsort(-p)[:k], np.argsort(-q)[:k]
        union = np.union1d(of_p, of_q)
        rows.append(
            {
                "student_entropy": entropy(bucketed(p, of_p)),
                "teacher_entropy": entropy(bucketed(q, of_q)),
                "reverse_kl": entropy(bucketed(p, of_p), bucketed(q, of_p)),
                "forward_kl": entropy(bucketed(q, of_q), bucketed(p, of_q)),
                "jsd": jensenshannon(bucketed(p, union), bucketed(q, union)) ** 2,
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class PlainVision:
    """One plain pass after a prompt's text and images, in which the model works out its own positions."""

    def __init__(self, name, **processor_options):
        import torch
        import transformers

        self._model = transformers.AutoModelForImageTextToText.from_pretrained(
            name, dtype=torch.float32
        ).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._is_qwen = "qwen" in self._model.config.model_type
        kind = transformers.AutoImageProcessor if self._is_qwen else transformers.AutoProcessor
        self._processor = kind.from_pretrained(name, **processor_options)

    def inputs(self, text, pictures):
        from PIL import Image

        images = [Image.open(io.BytesIO(picture.png())) for picture in pictures]
        options = {"add_special_tokens": False, "return_tensors": "pt"}
        if not images:
            return dict(self.tokenizer(text, **options))
        if not self._is_qwen:
            return dict(self._processor(text=[text], images=[images], **options))
        # Qwen's whole processor needs torchvision. An image is a token for every four patches.
        pixels = self._processor(images=images, return_tensors="pt")
        first, *rest = text.split("<|image_pad|>")
        sizes = pixels["image_grid_thw"].prod(1) // 4
        text = first + "".join("<|image_pad|>" * int(n) + after for n, after in zip(sizes, rest, strict=True))
        ids = self.tokenizer(text, **options)["input_ids"]
        return {
            **pixels,
            "input_ids": ids,
            "mm_token_type_ids": (ids == self._model.config.image_token_id).long(),
        }

    def distributions(self, text, pictures, response):
        import torch

        inputs = self.inputs(text, pictures)
        length = inputs["input_ids"].shape[1]
        inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([list(response)])], 1)
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        for name in inputs:
            if name.endswith("token_type_ids"):
                inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(response)))
        with torch.no_grad():
            logits = self._model(**inputs, use_cache=False).logits[0]
        return logits[length - 1 : -1].log_softmax(-1).numpy()

    def logprobs(self, text, pictures, response):
        return self.distributions(text, pictures, response)[np.arange(len(response)), response]
