"""Several workers behind one port, with one copy of the weights among them.

uvicorn uvicorn_app:app --host 127.0.0.1 --port 8000 --workers 4
curl 127.0.0.1:8000/complete --json '{"prompt": "The capital of France is"}'
"""

import os
from typing import Annotated, Any

from fastapi import Body, FastAPI

import memx

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")

# Each worker loads for itself, and finds the pages that the others have.
model = memx.from_pretrained(MODEL)
tokenizer = memx.load_tokenizer(MODEL)
app = FastAPI()


@app.get("/health")
def health() -> dict[str, str]:
    return {"status": "ok"}


@app.post("/complete")
def complete(prompt: Annotated[str, Body()], tokens: Annotated[int, Body()] = 8) -> dict[str, Any]:
    output = model.generate(
        **tokenizer(prompt, return_tensors="pt"),
        max_new_tokens=tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return {
        "text": tokenizer.decode(output.sequences[0]),
        "logprobs": [step.log_softmax(-1).max().item() for step in output.logits],
        "worker": os.getpid(),
    }
