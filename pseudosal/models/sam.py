"""SAM 2.1 tiny (Ravi et al. 2024), which was trained on human-annotated masks."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pseudosal.errors import PseudosalError
from pseudosal.models.backbones import Weights, download_weights

NAME = "facebook/sam2.1-hiera-tiny"
INPUT_SIZE = 512  # Half the published input size: a fifth of the time, for most of the gain.
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Sam(nn.Module):
    """SAM's image encoder and prompt decoder. The encoder is slow but independent of prompts."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        try:
            from transformers import Sam2Config, Sam2Model
        except ImportError as error:
            raise PseudosalError("fine outlines need SAM: pip install 'pseudosal[fine]'") from error
        config = Sam2Config(
            prompt_encoder_config={"image_size": INPUT_SIZE},
            vision_config={
                "backbone_feature_sizes": [[INPUT_SIZE // step] * 2 for step in (4, 8, 16)]
            },
        )
        with torch.device("meta"):
            self.model = Sam2Model(config)
        path = weights if isinstance(weights, Path) else download_weights(NAME)
        try:
            checkpoint = load_file(path)  # It also contains the video modules.
            state_dict = {key: checkpoint[key] for key in self.model.state_dict()}
            self.model.load_state_dict(state_dict, assign=True)
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            raise PseudosalError(f"{path} does not hold the weights of {NAME}") from error
        self.requires_grad_(False).eval()

    def encode_image(self, pixels: Tensor) -> list[Tensor]:
        """Encode uint8 `pixels` (B, H, W, 3) as float16 features at three scales."""
        mean, std = torch.tensor([MEAN, STD], device=pixels.device)
        images = (pixels - mean) / std
        levels = self.model.get_image_embeddings(images.permute(0, 3, 1, 2))
        return [level.half() for level in levels]

    def decode_prompts(self, levels: list[Tensor], boxes: Tensor, points: Tensor) -> Tensor:
        """Return one image's logits (N, 3, h, w) at stride 4 for boxes (N, 4), points (N, P, 2)."""
        prompts = {"input_boxes": boxes[None] - 0.5, "input_points": points[None] - 0.5}
        return self.model(image_embeddings=levels, **prompts).pred_masks[0]
