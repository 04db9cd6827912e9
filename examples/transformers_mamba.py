"""Puts `sf.selective_scan` into Hugging Face transformers' Mamba, and trains the model.

`Mixer` and the call of `register_patch_mapping` are all that a program needs. The rest compares the
patched model with the stock one: logits, gradients, and a training step's time and memory.
"""

import argparse
import ctypes
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Cache, MambaConfig
from transformers.models.mamba.modeling_mamba import MambaMixer
from transformers.monkey_patching import register_patch_mapping, unregister_patch_mapping

import scanforge as sf

TOLERANCE = 1e-4


class Mixer(MambaMixer):
    """The stock layer, with another scan. A call with a cache, as in generation, is left to it."""

    def forward(self, hidden_states, attention_mask=None, **kwargs):
        if any(isinstance(value, Cache) for value in kwargs.values()):  # its name varies
            return super().forward(hidden_states, attention_mask=attention_mask, **kwargs)

        def masked(x):
            return x if attention_mask is None else x * attention_mask[..., None].to(x.dtype)

        u, gate = self.in_proj(masked(hidden_states)).mT.chunk(2, dim=1)
        u = masked(self.act(self.conv1d(u)[..., : u.shape[-1]]).mT)
        sizes = self.time_step_rank, self.ssm_state_size, self.ssm_state_size
        delta, B, C = self.x_proj(u).mT.split(sizes, dim=1)
        delta, A = self.dt_proj.weight @ delta, -self.A_log.float().exp()
        y = sf.selective_scan(
            u.mT, delta, A, B, C, self.D, gate, self.dt_proj.bias, delta_softplus=True
        )
        return self.out_proj(y.mT)


def stock_and_patched(arguments: argparse.Namespace) -> list[torch.nn.Module]:
    def load():
        torch.manual_seed(0)
        if arguments.model:
            return AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
        sizes = {"hidden_size": arguments.width, "num_hidden_layers": arguments.layers}
        return AutoModelForCausalLM.from_config(MambaConfig(vocab_size=256, **sizes))

    stock = load()
    register_patch_mapping({"MambaMixer": Mixer})
    try:
        patched = load()
    finally:
        unregister_patch_mapping(["MambaMixer"])
    if not any(isinstance(module, Mixer) for module in patched.modules()):
        sys.exit(f"{arguments.model} has no MambaMixer to replace.")
    return [stock.train(), patched.train()]


def backward(model: torch.nn.Module, tokens: torch.Tensor):
    model.zero_grad()
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return output


def largest_difference(models: list[torch.nn.Module], tokens: torch.Tensor) -> tuple[float, float]:
    """In the logits and in any gradient, as a share of that array's largest value."""
    stock, patched = (
        [backward(model, tokens).logits.detach(), *(p.grad for p in model.parameters())]
        for model in models
    )
    errors = [(a - b).abs().max() / a.abs().max() for a, b in zip(stock, patched, strict=True)]
    return errors[0].item(), torch.stack(errors[1:]).max().item()


def start_watching_memory(device: str):
    """Returns a function that tells by how many bytes the peak has risen since."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        peak = torch.cuda.max_memory_allocated
    else:
        ctypes.CDLL(None).malloc_trim(0)  # gives freed memory back, so that its reuse shows
        Path("/proc/self/clear_refs").write_text("5")

        def peak():
            return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    before = peak()
    return lambda: peak() - before


def train(model: torch.nn.Module, tokens: torch.Tensor, steps: int) -> list[float]:
    """Prints the quickest step's time and the last one's peak memory, and returns the losses."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses, seconds = [], []
    for step in range(steps):
        model.zero_grad()
        if step == steps - 1:
            peak = start_watching_memory(tokens.device.type)
        start = time.perf_counter()
        loss = backward(model, tokens).loss
        optimizer.step()
        losses.append(loss.item())  # waits for the GPU
        seconds.append(time.perf_counter() - start)
    print(f"a step takes {1e3 * min(seconds):.1f} ms and {peak() / 2**20:.0f} MiB")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", help="a name or a folder; by default, a new model")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: each that there is")
    for name, default in {"width": 128, "layers": 2, "batch": 2, "length": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    arguments = parser.parse_args()
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]

    for device in [arguments.device] if arguments.device else devices:
        stock, patched = models = [model.to(device) for model in stock_and_patched(arguments)]
        tokens = torch.randint(stock.config.vocab_size, (arguments.batch, arguments.length))
        tokens = tokens.to(device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # it would hide a fault
            logits, gradients = largest_difference(models, tokens)
        print(f"Mamba on {arguments.batch} x {arguments.length} tokens, on {device}")
        print(f"  logits differ from the stock model's by {logits:.1e}", end=", ")
        print(f"gradients by {gradients:.1e}")
        if not (logits <= TOLERANCE and gradients <= TOLERANCE):
            sys.exit(f"That is more than {TOLERANCE}.")
        print("  stock:     ", end="")
        train(stock, tokens, 2)
        print("  scanforge: ", end="")
        losses = train(patched, tokens, 10)
        print(f"  in {len(losses)} steps, the loss falls from {losses[0]:.2f} to {losses[-1]:.2f}")
        if not losses[-1] < losses[0]:
            sys.exit("The model has not learnt.")


if __name__ == "__main__":
    main()
