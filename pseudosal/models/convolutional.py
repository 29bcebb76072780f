"""The convolutional backbones, which are fine-tuned."""

from torch import Tensor, nn

from pseudosal.models.backbones import Backbone, Weights


class Pyramid(Backbone):
    """A backbone that returns the outputs of a convolutional network's first five blocks."""

    def __init__(self, name: str, weights: Weights, size: int) -> None:
        super().__init__(name, weights, size, features_only=True, out_indices=range(5))
        self.channels: list[int] = self.model.feature_info.channels()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.model(self.preprocess_pixels(pixels))

    def freeze_blocks(self, block_count: int) -> None:
        """Disable gradients for the first `block_count` blocks."""
        layers = [*self.model]
        for name in layers[: layers.index([*self.model.return_layers][block_count - 1]) + 1]:
            self.model[name].requires_grad_(False)


class DilatedResNet(Backbone):
    """A ResNet of stride 8, followed by the last two levels of a DRN-D (Yu et al. 2017).

    With all four `levels`, the receptive field covers a small input entirely, and maps are coarse.
    """

    channels = 512

    def __init__(self, name: str, weights: Weights, size: int, levels: int = 4) -> None:
        super().__init__(
            name, weights, size, features_only=True, out_indices=[levels - 5], output_stride=8
        )
        self.closing = nn.Sequential(
            build_conv_block(self.model.feature_info.channels()[0], self.channels, dilation=2),
            build_conv_block(self.channels, self.channels),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.closing(self.model(self.preprocess_pixels(pixels))[0])


def build_conv_block(in_channels: int, out_channels: int, dilation: int = 1) -> nn.Sequential:
    """Build a 3 x 3 convolution followed by batch normalization and a ReLU."""
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))
