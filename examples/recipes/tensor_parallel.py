"""Generates text with a GPT-2 whose layers are split among the ranks, and times that.

    switchsum run -n 4 --rate 1gbit -- python examples/recipes/tensor_parallel.py
    switchsum run -n 4 --rate 1gbit --target bridge -- python examples/recipes/tensor_parallel.py \\
        --backend gloo

Each rank has some of the attention heads, of the MLP's columns and of the vocabulary, so a token
takes two all-reduces a layer and one all-gather. A rack has no way out: download the model first,
as with `hf download distilbert/distilgpt2`.
"""

import argparse
import json
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import AutoTokenizer, GPT2LMHeadModel

import switchsum.torch  # noqa: F401 - registers the backend


def own(tensor: Tensor, axis: int) -> Tensor:
    return tensor.tensor_split(dist.get_world_size(), axis)[dist.get_rank()]


def split_outputs(layer: Any, parts: int) -> None:
    """Keeps this rank's columns of each of the `parts` that lie side by side."""
    for it in (layer.weight, layer.bias):
        it.data = torch.cat([own(part, -1) for part in it.chunk(parts, -1)], -1)
    layer.nf = len(layer.bias)


def split_inputs(layer: Any) -> None:
    """Keeps this rank's rows, and sums the ranks' outputs. One of them adds the bias."""
    layer.weight.data = own(layer.weight, 0).clone()
    layer.bias *= dist.get_rank() == 0
    layer.register_forward_hook(lambda _, __, output: dist.all_reduce(output))


def split(model: Any) -> None:
    for block in model.transformer.h:
        split_outputs(block.attn.c_attn, 3)
        split_inputs(block.attn.c_proj)
        block.attn.split_size //= dist.get_world_size()
        split_outputs(block.mlp.c_fc, 1)
        split_inputs(block.mlp.c_proj)


def generate(model: Any, prompt: Tensor, count: int) -> list[int]:
    """The likeliest token that has not been used, `count` times."""
    vocabulary: Tensor = model.lm_head.weight
    words, first = own(vocabulary, 0), int(own(torch.arange(len(vocabulary)), 0)[0])
    bests = list(torch.empty(dist.get_world_size(), 2))
    tokens, cache = prompt[0].tolist(), None
    for _ in range(count):
        hidden, cache = model.transformer(prompt, cache, use_cache=True)[:2]
        scores = nn.functional.linear(hidden[0, -1], words)
        scores[[it - first for it in tokens if 0 <= it - first < len(words)]] = -torch.inf
        score, index = scores.max(0)
        dist.all_gather(bests, torch.stack([score, first + index]))
        tokens.append(int(max(bests, key=lambda it: float(it[0]))[1]))
        prompt = torch.tensor([tokens[-1:]])
    return list(tokens[-count:])


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", choices=["switchsum", "gloo"], default="switchsum")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--prompt", default="A network switch is a device that")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    dist.init_process_group(arguments.backend)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model, local_files_only=True)
    model = GPT2LMHeadModel.from_pretrained(arguments.model, local_files_only=True)
    if model.config.n_head % dist.get_world_size():
        parser.error(f"the number of ranks must divide the model's {model.config.n_head} heads")
    prompt, count = tokenizer(arguments.prompt, return_tensors="pt").input_ids, arguments.tokens
    if dist.get_rank() == 0:
        greedy = {"do_sample": False, "no_repeat_ngram_size": 1, "eos_token_id": None}
        alone = model.generate(prompt, max_new_tokens=count, **greedy)
    split(model)
    generate(model, prompt, 2)
    start = time.perf_counter()
    tokens = generate(model, prompt, count)
    rate = count / (time.perf_counter() - start)
    if dist.get_rank() == 0:
        is_same = tokens == alone[0, -count:].tolist()
        result = {"tokens_per_second": round(rate, 1), "same_as_one_process": is_same}
        print(json.dumps({**result, "text": tokenizer.decode(tokens)}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
