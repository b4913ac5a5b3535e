"""Ray Serve replicas, with one copy of the weights among those of a machine.

python ray_serve.py --port 8000 --replicas 4
curl 127.0.0.1:8000/complete --json '{"prompt": "The capital of France is"}'

Whatever --host says, each replica also listens on all interfaces, for Ray's own calls.
"""

import argparse
import os
import signal
import sys
from typing import Any

import ray
from ray import serve
from starlette.requests import Request

import memx


class Completer:
    def __init__(self, name: str) -> None:
        # Here, and not in the driver: Ray would give each replica a pickled copy of its model.
        self.model = memx.from_pretrained(name)
        self.tokenizer = memx.load_tokenizer(name)

    async def __call__(self, request: Request) -> dict[str, Any]:
        if request.url.path == "/health":
            return {"status": "ok"}
        body = await request.json()
        output = self.model.generate(
            **self.tokenizer(body["prompt"], return_tensors="pt"),
            max_new_tokens=body.get("tokens", 8),
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return {
            "text": self.tokenizer.decode(output.sequences[0]),
            "logprobs": [step.log_softmax(-1).max().item() for step in output.logits],
            "worker": os.getpid(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()

    ray.init("local", num_cpus=arguments.replicas, include_dashboard=False)
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    replicas = serve.deployment(num_replicas=arguments.replicas)(Completer)
    serve.run(replicas.bind(arguments.model))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()
