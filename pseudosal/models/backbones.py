"""Backbones from timm, by name. Each takes uint8 RGB (B, H, W, 3) and preprocesses it."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from pseudosal.caches import ensure_writable
from pseudosal.errors import PseudosalError

# A path to a weights file, True for the published weights, or False for random ones.
Weights = Path | bool
# Pinned, because pseudosal's pretrained weights and constants are fitted to these revisions.
REVISIONS = {
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
}


class Backbone(nn.Module):
    """A timm model, with the input size and the normalization that it expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, weights: Weights, size: int, **options: Any) -> None:
        super().__init__()
        self.size = size
        self.model = _create_model(name, weights, options)
        for key in "mean", "std":
            values = 255 * torch.tensor(self.model.pretrained_cfg[key]).view(3, 1, 1)
            self.register_buffer(key, values, persistent=False)

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        """Resize and normalize uint8 `pixels` (B, H, W, 3) to (B, 3, size, size)."""
        return (resize_square(pixels.permute(0, 3, 1, 2).float(), self.size) - self.mean) / self.std


def assemble_features(
    patch_tokens: list[Tensor], class_scores: Tensor, grid_size: int
) -> tuple[Tensor, Tensor]:
    """Combine per-block `patch_tokens` (B, N, C) and last-block `class_scores` (B, heads, N).

    Returns float16 features (B, h, w, blocks * C), normalized by block, and attention (B, h, w).
    """
    blocks = [functional.layer_norm(tokens.float(), tokens.shape[-1:]) for tokens in patch_tokens]
    attention, grid = class_scores.float().softmax(-1).mean(1), (grid_size, grid_size)
    return torch.cat(blocks, -1).half().unflatten(1, grid), attention.unflatten(1, grid)


def resize_square(maps: Tensor, size: int) -> Tensor:
    """Resize `maps` (B, C, H, W) bicubically to (B, C, size, size)."""
    if maps.shape[-2:] == (size, size):
        return maps
    return functional.interpolate(maps, size, mode="bicubic", antialias=True)


class FrozenViT(Backbone):
    """Extracts the patch features of `blocks`, and the last block's class-token attention."""

    def __init__(self, name: str, weights: Weights, size: int, blocks: list[int]) -> None:
        super().__init__(name, weights, size, img_size=size, num_classes=0, weight_init="skip")
        if getattr(self.model, "cls_token", None) is None or max(blocks) > len(self.model.blocks):
            raise PseudosalError(f"{name} is not a ViT with a class token and {max(blocks)} blocks")
        if size % (patch_size := self.model.patch_embed.patch_size[0]):
            raise PseudosalError(f"a size of {size} is no multiple of {name}'s patch, {patch_size}")
        self.blocks = [block - 1 for block in blocks]
        self.grid_size, self.channels = size // patch_size, self.model.embed_dim * len(blocks)
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return block-normalized float16 features (B, h, w, C) and attention (B, h, w)."""
        last = len(self.model.blocks) - 1
        block_indices = sorted({*self.blocks, last - 1})
        outputs = self.model.forward_intermediates(
            self.preprocess_pixels(pixels),
            block_indices,
            return_prefix_tokens=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        tokens = dict(zip(block_indices, outputs, strict=True))
        scores = self._compute_class_scores(self.model.blocks[last], *tokens[last - 1])
        return assemble_features(
            [tokens[block][0] for block in self.blocks], scores, self.grid_size
        )

    @staticmethod
    def _compute_class_scores(block: Any, patches: Tensor, prefix: Tensor) -> Tensor:
        """Recompute the class token's attention scores, which fused attention does not return."""
        tokens = block.norm1(torch.cat([prefix[:, :1], patches], 1))
        layout = 3, block.attn.num_heads, -1
        query = block.attn.qkv(tokens[:, 0]).unflatten(-1, layout)[:, 0] * block.attn.scale
        # Multiplying the single query by the key weights avoids projecting every patch.
        queries = torch.einsum("bhd,hdc->bhc", query, block.attn.qkv.weight.unflatten(0, layout)[1])
        return queries @ tokens[:, 1:].mT


def _create_model(name: str, weights: Weights, options: dict[str, Any]) -> Any:
    import timm  # Imported lazily: it takes seconds, and heads on cached features do not use it.

    name = name.removeprefix("timm/")
    try:
        config: Any = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise PseudosalError(f"timm has no model called {name!r}") from error
    path = download_weights(config.hf_hub_id) if weights is True else weights
    try:
        overlay: dict[str, Any] = {"custom_load": False}
        if isinstance(path, Path):  # Blobs in the hub's cache have no suffix.
            overlay |= {"file": str(path)} if path.suffix else {"state_dict": load_file(path)}
        return timm.create_model(name, bool(weights), pretrained_cfg_overlay=overlay, **options)
    except TypeError as error:
        raise PseudosalError(f"{name} is not the kind of backbone needed here: {error}") from error
    except Exception as error:  # Each weights format raises different exception types.
        raise PseudosalError(
            f"{path} does not hold the weights of {name}: {_format_error(error)}"
        ) from error


def download_weights(repository: str) -> Path:
    """Return the path of `repository`'s weights, downloading them unless they are cached."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    hub_file, revision = (repository, "model.safetensors"), REVISIONS.get(repository)
    try:
        if isinstance(cached := try_to_load_from_cache(*hub_file, revision=revision), str):
            return Path(cached)
        cache = ensure_writable(Path(constants.HF_HUB_CACHE))
        return Path(hf_hub_download(*hub_file, revision=revision, cache_dir=cache))
    except Exception as error:  # The hub and its HTTP client have no common base error.
        raise PseudosalError(
            f"could not download the weights of {repository} ({_format_error(error)}). Without a "
            "network, copy its model.safetensors here and give the file as that model's weights"
        ) from error


def _format_error(error: Exception) -> str:
    return f"{error}".strip().partition("\n")[0]
