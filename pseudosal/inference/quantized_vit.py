"""DINOv2-S (Oquab et al. 2024) with 8-bit matrix multiplication, for x86 processors.

It approximates `FrozenViT` in a quarter of the time, and loads the published weights without timm.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from pseudosal.errors import PseudosalError
from pseudosal.kernels.quantization import (
    Quantized,
    exponentiate_scores,
    quantize_gelu,
    quantize_layer_norm,
    quantize_rows,
)
from pseudosal.models.backbones import (
    FrozenViT,
    Weights,
    assemble_features,
    download_weights,
    resize_square,
)

NAME = "vit_small_patch14_reg4_dinov2.lvd142m"
PATCH_SIZE, WIDTH, HEAD_COUNT, DEPTH, PREFIX_LENGTH = 14, 384, 6, 12, 5  # CLS + 4 registers.
MEAN, STD = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])[..., None, None]
WEIGHT_LEVELS = 63  # With 8-bit weights, the sums would overflow on a processor without VNNI.


class Linear:
    """An int8 linear layer with one weight scale per output and one input scale per token."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.bias, self._scales = bias, weight.abs().amax(1).clamp(min=1e-12) / WEIGHT_LEVELS
        quantized = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(quantized, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, tokens: Quantized, dtype: torch.dtype = torch.float32) -> Tensor:
        sums, scales = self.compute_sums(tokens[0], dtype), torch.from_numpy(tokens[1])
        return torch.addcmul(self.bias.to(dtype), sums, scales.to(dtype), out=sums)

    def compute_sums(self, quantized: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the outputs for `quantized`, before the per-token scales and bias are applied."""
        weight = self._packed, self._scales, self._zeros
        return torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(quantized), 1.0, 128, *weight, None, 1.0, 0, dtype, "none", [], ""
        )


class NormedLinear(Linear):
    """A layer norm and a linear layer, which split the norm's gain to reduce quantization error."""

    def __init__(self, gain: Tensor, shift: Tensor, weight: Tensor, bias: Tensor) -> None:
        root = gain.abs().clamp(min=1e-3).sqrt()
        super().__init__(weight * root, bias + weight @ shift)
        self._gain = (gain / root).numpy()

    def apply_norm(self, tokens: Tensor) -> Quantized:
        """Apply the layer norm to `tokens`, and return this layer's quantized input."""
        return quantize_layer_norm(tokens.numpy(), self._gain)


@dataclass(frozen=True)
class Block:
    """One quantized transformer block."""

    qkv: NormedLinear
    proj: Linear
    fc1: NormedLinear
    fc2: Linear | tuple[Tensor, Tensor]

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], index: int) -> "Block":
        """Build block `index` from a timm state dict, folding constant factors into the weights."""
        prefix = f"blocks.{index}"

        def get_layer(name: str) -> tuple[Tensor, Tensor]:
            return tensors[f"{prefix}.{name}.weight"], tensors[f"{prefix}.{name}.bias"]

        def scale_layer(name: str, factors: Tensor) -> tuple[Tensor, Tensor]:
            weight, bias = get_layer(name)
            return weight * factors[:, None], bias * factors

        temperature = torch.tensor([(WIDTH // HEAD_COUNT) ** -0.5, 1, 1]).repeat_interleave(WIDTH)
        fc2 = scale_layer("mlp.fc2", tensors[f"{prefix}.ls2.gamma"])
        return cls(
            NormedLinear(*get_layer("norm1"), *scale_layer("attn.qkv", temperature)),
            Linear(*scale_layer("attn.proj", tensors[f"{prefix}.ls1.gamma"])),
            NormedLinear(*get_layer("norm2"), *get_layer("mlp.fc1")),
            # Quantizing the first block's fc2 would double the error on a uniform background.
            Linear(*fc2) if index else fc2,
        )

    def __call__(self, tokens: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output tokens, and the queries and keys (heads, tokens, channels)."""
        projected = self.qkv(self.qkv.apply_norm(tokens), dtype).view(
            len(tokens), 3, HEAD_COUNT, -1
        )
        queries, keys, values = projected.permute(1, 2, 0, 3)
        tokens = self.proj(quantize_rows(_compute_attention(queries, keys, values).numpy())).add_(
            tokens
        )
        return tokens.add_(self._apply_mlp(self.fc1.apply_norm(tokens), dtype)), queries, keys

    def _apply_mlp(self, tokens: Quantized, dtype: torch.dtype) -> Tensor:
        if isinstance(self.fc2, Linear):
            sums = self.fc1.compute_sums(tokens[0]).numpy()
            return self.fc2(quantize_gelu(sums, tokens[1], self.fc1.bias.numpy()))
        hidden = functional.gelu(self.fc1(tokens))
        return functional.linear(*(tensor.to(dtype) for tensor in (hidden, *self.fc2)))


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return float32 attention outputs (tokens, width) for inputs (heads, tokens, channels)."""
    if queries.dtype == torch.bfloat16:  # PyTorch's fused attention is no faster in bfloat16.
        output = torch.empty(queries.shape[1], HEAD_COUNT, WIDTH // HEAD_COUNT)
        for head in range(HEAD_COUNT):
            weights = queries[head] @ keys[head].T
            factors = torch.from_numpy(exponentiate_scores(weights.view(torch.int16).numpy()))
            torch.mul(weights @ values[head], factors, out=output[:, head])
        return output.flatten(1)
    output = functional.scaled_dot_product_attention(
        queries[None], keys[None], values[None], scale=1
    )
    return output[0].transpose(0, 1).flatten(1)


class QuantizedDinov2:
    """A quantized backbone: patch features of `blocks`, and the last block's CLS attention."""

    def __init__(self, weights: Weights, size: int, blocks: list[int]) -> None:
        if max(blocks) > DEPTH or size % PATCH_SIZE:
            raise PseudosalError(f"{NAME} has {DEPTH} blocks, and patches of {PATCH_SIZE} pixels")
        tensors = _load_tensors(weights, size)
        self.size, self.grid_size, self.channels = size, size // PATCH_SIZE, WIDTH * len(blocks)
        self._output_blocks = blocks
        self._kernel = tensors["patch_embed.proj.weight"].flatten(1).T.clone()
        self._prefix = torch.cat([tensors["cls_token"][0], tensors["reg_token"][0]])
        positions = tensors["pos_embed"].mT
        positions = positions.unflatten(2, (isqrt(positions.shape[2]), -1))
        positions = resize_square(positions, self.grid_size)[0].flatten(1).T
        self._positions = positions + tensors["patch_embed.proj.bias"]
        with ThreadPoolExecutor(4) as pool:
            self._blocks = [*pool.map(partial(Block.from_tensors, tensors), range(DEPTH))]

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Run `FrozenViT.forward` for a batch of one. Under autocast, attention is in bfloat16."""
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        with torch.autocast("cpu", enabled=False):
            # Resizing uint8 and multiplying matrices are faster than their float convolutions.
            image = (resize_square(pixels.permute(0, 3, 1, 2), self.size)[0] - MEAN) / STD
            patches = image.unfold(1, PATCH_SIZE, PATCH_SIZE).unfold(2, PATCH_SIZE, PATCH_SIZE)
            patches = patches.permute(1, 2, 0, 3, 4).reshape(self.grid_size**2, -1)
            patches = torch.addmm(self._positions, patches, self._kernel)
            tokens, outputs = torch.cat([self._prefix, patches]), {}
            for number, block in enumerate(self._blocks, 1):
                tokens, queries, keys = block(tokens, dtype)
                outputs[number] = tokens[PREFIX_LENGTH:]
        scores = (queries[:, :1] * keys[:, PREFIX_LENGTH:]).sum(2, dtype=torch.float32)
        return assemble_features(
            [outputs[n][None] for n in self._output_blocks], scores[None], self.grid_size
        )


def _load_tensors(weights: Weights, size: int) -> dict[str, Tensor]:
    """Return the state dict. timm reads all but the default weights, and reports invalid files."""
    if weights is True:
        with suppress(SafetensorError):
            return load_file(download_weights(f"timm/{NAME}"))
    return FrozenViT(NAME, weights, size, [DEPTH]).model.state_dict()
